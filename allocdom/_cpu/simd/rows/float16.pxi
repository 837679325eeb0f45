# float16 and bfloat16 to and from float32. The float64 kernels never call these.

cdef inline vec from_storage(ivec bits, int storage) noexcept nogil:
    if storage == BFLOAT16:
        return from_bits(shifted_left(bits, 16))
    cdef ivec size = bits & splat_whole(0x7FFF)
    # Moving the exponent's bias gives normal numbers. Subnormal ones are a normal number less 2^-14.
    cdef vec value = from_bits(shifted_left(size, 13) + splat_whole(112 << 23))
    value = if_less(value, splat(2.0 ** -14), value + value - splat(2.0 ** -14), value)
    value = if_less(value, splat(65536), value, from_bits(bits_of(value) | splat_whole(0x7F800000)))
    return from_bits(bits_of(value) | shifted_left(bits ^ size, 16))


cdef inline ivec to_storage(vec value, int storage) noexcept nogil:
    """Rounds to the nearest, and ties to even."""
    cdef vec size = absolute(value), rounded
    cdef ivec bits = bits_of(size), sign = shifted_right(bits_of(value) ^ bits, 16), one = splat_whole(1)
    cdef vec not_a_number = from_bits(splat_whole(0x7FFF))
    if storage == BFLOAT16:
        rounded = from_bits(shifted_right(bits + splat_whole(0x7FFF) + (shifted_right(bits, 16) & one), 16))
    else:
        bits = bits - splat_whole((112 << 23) - 0xFFF) + (shifted_right(bits, 13) & one)
        rounded = if_less(size, splat(65536), from_bits(shifted_right(bits, 13)), from_bits(splat_whole(0x7C00)))
        # Next to 0.5, a float32's last place is a float16's smallest subnormal number.
        rounded = if_less(size, splat(2.0 ** -14), from_bits(bits_of(size + splat(0.5)) - bits_of(splat(0.5))), rounded)
    return bits_of(if_less(splat(-1), size, rounded, not_a_number)) | sign


cdef inline vec load_stored(const uint16_t* source, int storage) noexcept nogil:
    return load_halves(source) if CONVERTS_HALVES and storage == FLOAT16 else from_storage(load_shorts(source), storage)


cdef inline void store_stored(uint16_t* target, vec value, int storage) noexcept nogil:
    if CONVERTS_HALVES and storage == FLOAT16:
        store_halves(target, value)
    else:
        store_shorts(target, to_storage(value, storage))


cdef void widen(real* target, const uint16_t* source, index length, int storage) noexcept nogil:
    """The target has room for whole vectors."""
    cdef uint16_t rest[WIDTH]
    cdef index i = 0
    while i + WIDTH <= length:
        store(target + i, load_stored(source + i, storage))
        i += WIDTH
    if i < length:
        memset(rest, 0, sizeof(rest))
        memcpy(rest, source + i, 2 * (length - i))
        store(target + i, load_stored(rest, storage))


cdef void narrow(uint16_t* target, const real* source, index length, int storage) noexcept nogil:
    cdef uint16_t rest[WIDTH]
    cdef index i = 0
    while i + WIDTH <= length:
        store_stored(target + i, load(source + i), storage)
        i += WIDTH
    if i < length:
        store_stored(rest, load(source + i), storage)
        memcpy(target + i, rest, 2 * (length - i))
