"""Places: a kind of memory on one device. Kinds other than "host" are plugged in by other modules."""

import operator

from allocdom._core.memory.source cimport HostSource

from allocdom._core.base.loading import load

KINDS = ("host", "shared", "pinned", "managed", "device")
HOST_KINDS = KINDS[:2]

# Each of these modules has `open_place(kind, device)`, and is imported on first need.
PROVIDERS = (
    {"shared": "allocdom.shared", "pinned": "allocdom.cuda", "managed": "allocdom.cuda", "device": "allocdom.cuda"}
)

places = []
cdef dict by_name = {}, on_device_0 = {}


cdef class Place:
    def __init__(self, str kind, int device):
        self.kind = kind
        self.device = device
        self.kind_index = KINDS.index(kind)
        self.host_maps = kind != "device"
        self.cuda_reaches = kind not in HOST_KINDS
        self.allocation_flags = DEVICE_ONLY if kind == "device" else SHARED if kind == "shared" else 0

    cdef Source new_source(self):
        return HostSource()

    def check_pointer(self, address):
        """Raises if the memory at the address is known to belong elsewhere."""

    cdef Place staging_place(self):
        """Where the host puts data that is on its way here."""
        return self

    cdef int copy_now(
        self, Layout* target, int target_dtype, Place target_place, Layout* source, int source_dtype,
        Place source_place,
        list leases,
    ) except -1:
        """For memory that the host cannot map: copies, broadcasting, and waits.

        It converts only host memory. If it cannot tell that the copy has ended, it keeps the `leases`.
        """
        raise NotImplementedError


cdef Place register(Place place):
    known = by_name.setdefault((place.kind, place.device), place)
    if known is place:
        place.index = len(places)
        places.append(place)
        if place.device == 0:
            on_device_0[place.kind] = place
    return known


cdef int kind_index_of(object kind) except -1:
    if not isinstance(kind, str):
        raise TypeError(f"kind must be text, not {type(kind).__name__}")
    if kind.strip().lower() not in KINDS:
        raise ValueError(f"unknown kind {kind!r}: choose from {', '.join(KINDS)}")
    return KINDS.index(kind.strip().lower())


cdef Place find_place(object kind, object device):
    place = by_name.get((kind, device)) if type(kind) is str and type(device) is int else None
    if place is not None:
        return place
    kind = KINDS[kind_index_of(kind)]
    device = operator.index(device)
    if device < 0 or (device and kind in HOST_KINDS):
        raise ValueError(f"there is no device {device} for {kind} memory")
    if (kind, device) in by_name:
        return by_name[kind, device]
    return register(load(PROVIDERS[kind]).open_place(kind, device))


cdef Place choose_place(Place default, object kind, object device):
    """The place that differs from `default` in whichever of the two is not None."""
    if kind is None:
        return default if device is None else find_place(default.kind, device)
    if device is None and default.device == 0 and type(kind) is str and kind in on_device_0:
        return <Place>on_device_0[kind]
    if device is None:
        device = default.device if default.device and KINDS[kind_index_of(kind)] not in HOST_KINDS else 0
    return find_place(kind, device)


host_place = register(Place("host", 0))
