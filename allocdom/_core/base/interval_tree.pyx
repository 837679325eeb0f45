"""An interval treap whose nodes are embedded in their users, so that it never allocates."""


cdef inline uint64_t priority(Node* node) noexcept nogil:
    cdef uint64_t mixed = <uint64_t>node * 0x9E3779B97F4A7C15ULL
    return (mixed ^ (mixed >> 32)) * 0xD6E8FEB86659FD93ULL


cdef inline bint precedes(Node* a, Node* b) noexcept nogil:
    if a.key != b.key:
        return a.key < b.key
    return a.end < b.end if a.end != b.end else a < b


cdef inline uint64_t reach_of(Node* node) noexcept nogil:
    cdef uint64_t reach = node.end
    if node.left:
        reach = max(reach, node.left.reach)
    if node.right:
        reach = max(reach, node.right.reach)
    return reach


cdef void split(Node* root, Node* pivot, Node** before, Node** after) noexcept nogil:
    if root == NULL:
        before[0] = after[0] = NULL
        return
    if precedes(root, pivot):
        before[0] = root
        split(root.right, pivot, &root.right, after)
    else:
        after[0] = root
        split(root.left, pivot, before, &root.left)
    root.reach = reach_of(root)


cdef Node* join(Node* before, Node* after) noexcept nogil:
    if before == NULL or after == NULL:
        return before if before else after
    cdef Node* root
    if priority(before) > priority(after):
        root = before
        root.right = join(before.right, after)
    else:
        root = after
        root.left = join(before, after.left)
    root.reach = reach_of(root)
    return root


cdef Node* with_node(Node* root, Node* node) noexcept nogil:
    if root == NULL or priority(node) > priority(root):
        split(root, node, &node.left, &node.right)
        root = node
    elif precedes(node, root):
        root.left = with_node(root.left, node)
    else:
        root.right = with_node(root.right, node)
    root.reach = reach_of(root)
    return root


cdef Node* without_node(Node* root, Node* node) noexcept nogil:
    if root == node:
        return join(node.left, node.right)
    if precedes(node, root):
        root.left = without_node(root.left, node)
    else:
        root.right = without_node(root.right, node)
    root.reach = reach_of(root)
    return root


cdef Node* first_from(Node* root, uint64_t key) noexcept nogil:
    """The first node whose key is at least `key`."""
    cdef Node* found = NULL
    while root:
        if root.key >= key:
            found, root = root, root.left
        else:
            root = root.right
    return found


cdef Node* last_before(Node* root, uint64_t key) noexcept nogil:
    """The last node whose key is below `key`."""
    cdef Node* found = NULL
    while root:
        if root.key < key:
            found, root = root, root.right
        else:
            root = root.left
    return found


cdef Node* find_overlap(Node* root, uint64_t start, uint64_t end, Visitor accept, void* context) noexcept:
    """The first node that meets [start, end) and that `accept` (if given) takes. It must not edit the tree."""
    cdef Node* found
    while root and root.reach > start:
        found = find_overlap(root.left, start, end, accept, context)
        if found or root.key >= end:
            return found
        if root.end > start and (accept == NULL or accept(root, context)):
            return root
        root = root.right
    return NULL


cdef Py_ssize_t check_tree(Node* root) except -1:
    """Asserts the tree's invariants, and counts its nodes."""
    if root == NULL:
        return 0
    assert root.reach == reach_of(root), "a node's reach is stale"
    assert root.left == NULL or precedes(root.left, root) and priority(root.left) <= priority(root)
    assert root.right == NULL or precedes(root, root.right) and priority(root.right) <= priority(root)
    return 1 + check_tree(root.left) + check_tree(root.right)
