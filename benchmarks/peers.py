"""The libraries to beat. Those that are not installed are None."""

import importlib
import importlib.util

import numpy as np
import scipy.linalg

import allocdom as ad


def _optional(name):
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


torch = _optional("torch")
jax = _optional("jax")
pyarrow = _optional("pyarrow")

if torch:
    torch.set_num_threads(ad.get_num_threads())
if jax:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    # Otherwise each small call would pay for a hand-over to another thread.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def versions():
    modules = [np, scipy, torch, jax, pyarrow]
    return ", ".join(f"{module.__name__} {module.__version__}" for module in modules if module)


def _spaced(array):
    return np.repeat(array, 2, -1)[..., ::2]


class Contest:
    """Collects one operation's peers. Each gets the operands in its own array type."""

    def __init__(self, interface, **arrays):
        self.arrays = {name: _spaced(array) for name, array in arrays.items()} if interface == "strided" else arrays
        self.statements = {}
        self.names = {}
        domain = ad.Domain("benchmark")
        for name, array in self.arrays.items():
            self.names[name] = self.names[f"our_{name}"] = array
            if interface == "buffer":
                self.names[f"our_{name}"] = domain.array(array, order="F" if array.flags.fnc else "C")
            elif interface == "strided":
                self.names[f"our_{name}"] = domain.array(array.base)[..., ::2]

    def _call(self, label, function, prefix, arguments, suffix=""):
        self.names[f"{label}_function"] = function
        return f"{label}_function({arguments.format(**{n: prefix + n for n in self.arrays})}){suffix}"

    def ours(self, function, arguments):
        return self._call("our", function, "our_", arguments)

    def plain(self, label, function, arguments):
        self.statements[label] = self._call(label, function, "", arguments)

    def torch(self, pick, arguments):
        if torch:
            self.names.update({f"torch_{name}": torch.from_numpy(a) for name, a in self.arrays.items()})
            self.statements["torch"] = self._call("torch", pick(torch), "torch_", arguments)

    def jax(self, pick):
        if jax:
            # JAX has no strides. Converting an array that has any is part of the work, as it is for the others.
            for name, array in self.arrays.items():
                self.names[f"jax_{name}"] = jax.numpy.asarray(array) if array.flags.c_contiguous else array
            arguments = ", ".join(f"{{{name}}}" for name in self.arrays)
            picked = pick(jax)
            function = jax.jit(lambda *arrays: jax.tree.leaves(picked(*arrays)))
            self.statements["jax"] = self._call("jax", function, "jax_", arguments, "[0].block_until_ready()")
