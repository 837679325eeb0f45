"""Signatures, such as "a(m,n) -> u(m,min), s(min):real, vh(min,n)".

As for NumPy's generalized ufuncs, each operand lists its last axes, and a name stands for the same length wherever
it appears. `n?` is an axis that a one-dimensional operand lacks, and `min` is the shorter side of the first input.
An operand has the dtype that the routine computes in, unless `:real`, `:int32`, `:int64` or `:double`
(the same in double precision) follows it.
A last output named `info` gets each matrix's failure code, and then a failure raises no error.
"""

import re

cdef dict ELEMENT_TYPES = {"": COMPUTED, "real": REAL, "double": DOUBLE, "int32": INT32, "int64": INT64}
cdef object OPERAND = re.compile(r"(\w+)\(([\w?]*),?([\w?]*)\):?(\w*)")


cdef tuple parse_signature(str text, Signature* signature):
    """Returns the operands' names, and each length's number by its name."""
    inputs, outputs = [OPERAND.findall(side) for side in text.split("->")]
    numbers = {"": ABSENT_AXIS, "min": SHORTER_SIDE}
    if len(inputs) + len(outputs) >= MAX_OPERANDS:
        raise ValueError(f"the signature {text!r} has too many operands")
    cdef Core* core
    cdef int i
    for i, (_, rows, columns, element) in enumerate(inputs + outputs):
        core = &signature.cores[i]
        core.ndim, core.element = bool(rows) + bool(columns), ELEMENT_TYPES[element]
        core.rows = numbers.setdefault(rows.rstrip("?"), len(numbers))
        core.columns = numbers.setdefault(columns.rstrip("?"), len(numbers))
        core.optional = core.rows if "?" in rows else core.columns if "?" in columns else ABSENT_AXIS
    if len(numbers) > MAX_LENGTHS:
        raise ValueError(f"the signature {text!r} has too many lengths")
    signature.returns_info = outputs[len(outputs) - 1][0] == "info"
    signature.inputs, signature.count = len(inputs), len(inputs) + len(outputs) - signature.returns_info
    signature.twin = max([i if inputs[i][1:] == outputs[0][1:] else -1 for i in range(len(inputs))])
    return tuple([operand[0] for operand in inputs + outputs]), numbers
