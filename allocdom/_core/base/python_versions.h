/* All that differs on Python 3.12, which GPU hosts often have and which tools/gpu-check therefore supports. */
#ifndef ALLOCDOM_PYTHON_VERSIONS_H
#define ALLOCDOM_PYTHON_VERSIONS_H

#if PY_VERSION_HEX < 0x030E0000
#define PyUnstable_Object_IsUniquelyReferenced(object) (Py_REFCNT(object) == 1)
#endif

#endif
