# Covers a product of any size with tiles, each of whose shapes is compiled once.

cdef void look_ahead(Lookahead* lookahead) noexcept nogil:
    cdef const char* stop
    cdef int slot
    for slot in range(3):
        stop = lookahead.next[slot] + lookahead.bytes_for_each_tile[slot]
        while lookahead.next[slot] < stop:
            prefetch(lookahead.next[slot])
            lookahead.next[slot] += 64


# Each shape of tile is a function of its own, which lets the compiler keep all that it needs in registers.
# Cython makes one for each combination of fused types, and the types' sizes stand for the constants.
cdef struct One:
    char size[1]
cdef struct Two:
    char size[2]
cdef struct Three:
    char size[3]
cdef struct Four:
    char size[4]
cdef struct Five:
    char size[5]
cdef struct Six:
    char size[6]
cdef struct Seven:
    char size[7]
cdef struct Eight:
    char size[8]

ctypedef fused Rows:
    One
    Two
    Three
    Four
    Five
    Six
    Seven
    Eight

ctypedef fused Vectors:
    One
    Two
    Three
    Four
    Five  # stands for PARTIAL
    Eight

ctypedef fused Reals:
    One
    Two

ctypedef void (*StripRunner)(Product* p, Strip* strip, void* rows, void* vectors, void* reals) noexcept nogil
cdef StripRunner strip_runners[3][WIDEST + 1][TALLEST + 1]


cdef void run_strip(Product* p, Strip* strip, Rows* rows, Vectors* vectors, Reals* reals) noexcept nogil:
    """Moves the strip to the rows below. Its place stays in memory, to leave the registers to the tile."""
    cdef int height = sizeof(Rows), width = sizeof(Vectors)
    if height > tallest_tile(width, sizeof(Reals)):
        return
    while strip.tiles:
        if p.lookahead:
            look_ahead(p.lookahead)
        strip.left = p.count
        while strip.left:
            tile(p, strip, height, 1 if width == PARTIAL else width, width == PARTIAL, sizeof(Reals))
            strip.a, strip.b, strip.c = strip.a + p.a_step, strip.b + p.b_step, strip.c + p.c_step
            strip.left -= 1
        strip.a += height * p.a_row - p.count * p.a_step
        strip.b -= p.count * p.b_step
        strip.c += height * p.c_row - p.count * p.c_step
        strip.tiles -= 1


cdef void list_heights(Vectors* vectors, Reals* reals) noexcept:
    cdef StripRunner* runners = strip_runners[sizeof(Reals)][sizeof(Vectors)]
    runners[1] = <StripRunner>run_strip[One, Vectors, Reals]
    runners[2] = <StripRunner>run_strip[Two, Vectors, Reals]
    runners[3] = <StripRunner>run_strip[Three, Vectors, Reals]
    runners[4] = <StripRunner>run_strip[Four, Vectors, Reals]
    runners[5] = <StripRunner>run_strip[Five, Vectors, Reals]
    runners[6] = <StripRunner>run_strip[Six, Vectors, Reals]
    runners[7] = <StripRunner>run_strip[Seven, Vectors, Reals]
    runners[8] = <StripRunner>run_strip[Eight, Vectors, Reals]


cdef void list_widths(Reals* reals) noexcept:
    list_heights(<One*>NULL, reals)
    list_heights(<Two*>NULL, reals)
    list_heights(<Three*>NULL, reals)
    list_heights(<Four*>NULL, reals)
    list_heights(<Five*>NULL, reals)
    list_heights(<Eight*>NULL, reals)


list_widths(<One*>NULL)
list_widths(<Two*>NULL)


cdef inline void run_panel(Product* p, Strip* strip, index rows, int vectors, int reals) noexcept nogil:
    """Cuts the rows into tiles of nearly equal heights: a low one would wait for its own sums."""
    cdef int height = tallest_tile(vectors, reals)
    cdef index tiles = 1
    if rows <= height:
        height = rows
    else:
        tiles = <size_t>(rows + height - 1) // <size_t>height
        while (height - 1) * tiles >= rows:
            height -= 1
    cdef index lower = height * tiles - rows
    strip.tiles = tiles - lower
    strip_runners[reals][vectors][height](p, strip, NULL, NULL, NULL)
    if lower:
        strip.tiles = lower
        strip_runners[reals][vectors][height - 1](p, strip, NULL, NULL, NULL)


cdef inline void multiply_elements(
    Product* p, const real* a, const real* b, real* c, index rows, index length, int reals
) noexcept nogil:
    """The result has rows of `length` real numbers. The depth, which counts elements, must not be 0."""
    cdef index most = 4 if rows == 1 else widest_tile(), done = 0, vectors, needed
    cdef Strip strip
    strip.scales = p.alpha != 1 or p.beta != 0
    while done < length:
        vectors = <size_t>(length - done + WIDTH - 1) // WIDTH
        if rows == reals == 1 and (vectors == WIDEST or vectors > WIDEST + 1):
            vectors = WIDEST
        else:
            vectors = first_panel(vectors, most)
        strip.a, strip.b, strip.c, strip.length = a, b + done, c + done, min(length - done, vectors * WIDTH)
        done += strip.length
        needed = rows if p.diagonal == WHOLE_RESULT else min(rows, p.diagonal + (done >> (reals - 1)))
        if needed > 0:
            run_panel(p, &strip, needed, PARTIAL if strip.length < WIDTH else vectors, reals)


cdef void multiply(Product* p, const real* a, const real* b, real* c, index rows, index columns) noexcept nogil:
    """For real matrices."""
    if rows > 0 and p.depth > 0:
        multiply_elements(p, a, b, c, rows, columns, 1)
