"""Places: a kind of memory on one device. Back ends open all but the host's."""

from allocdom._core.memory.source cimport HostSource

from allocdom._core.memory.backend import HOST_BACKEND, backend_named, device_label, parse_device

KINDS = ("host", "shared", "pinned", "managed", "device")
HOST_KINDS = KINDS[:2]

places = []
cdef dict by_name = {}, on_device_0 = {}


cdef class Place:
    def __init__(self, str kind, object device):
        self.kind = kind
        self.device = device
        self.kind_index = KINDS.index(kind)
        self.host_maps = kind != "device"
        self.allocation_flags = DEVICE_ONLY if kind == "device" else SHARED if kind == "shared" else 0

    cdef Source new_source(self):
        return HostSource()

    def check_pointer(self, address):
        """Raises if the memory at the address is known to belong elsewhere."""

    cdef Place staging_place(self):
        """Where the host puts data that is on its way here."""
        return self

    cdef bint copy_now(
        self, Layout* target, int target_dtype, Place target_place, Layout* source, int source_dtype,
        Place source_place, list leases,
    ) except -1:
        """For memory that the host cannot map: copies, converting and broadcasting, and waits.

        It may decline, with False, only if the host maps neither side. If it cannot tell that the copy has ended, it
        keeps the `leases`.
        """
        raise NotImplementedError

    cdef int follow_consumers(self, uint64_t allocation_id, object holder) except -1:
        """Orders an access after what has been queued by the libraries that the allocation was exported to."""
        return 0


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
    place = by_name.get((kind, device)) if type(kind) is str and type(device) in (int, str) else None
    if place is not None:
        return place
    kind = KINDS[kind_index_of(kind)]
    name, index = parse_device(device)
    label = device_label(name, index)
    if label != 0 if kind in HOST_KINDS else name == HOST_BACKEND:
        raise ValueError(f"there is no device {device!r} for {kind} memory: say which kind= is meant")
    if (kind, label) in by_name:
        return by_name[kind, label]
    return register(backend_named(HOST_BACKEND if kind in HOST_KINDS else name).open_place(kind, index))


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
