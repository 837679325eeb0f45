from libc.stdint cimport uint64_t


cdef struct Node:
    Node* left
    Node* right
    uint64_t key
    uint64_t end    # the node stands for the interval [key, end); `end` also breaks ties
    uint64_t reach  # the greatest `end` in this subtree

ctypedef bint (*Visitor)(Node* node, void* context) noexcept

cdef Node* with_node(Node* root, Node* node) noexcept nogil
cdef Node* without_node(Node* root, Node* node) noexcept nogil
cdef Node* first_from(Node* root, uint64_t key) noexcept nogil
cdef Node* last_before(Node* root, uint64_t key) noexcept nogil
cdef Node* find_overlap(Node* root, uint64_t start, uint64_t end, Visitor accept, void* context) noexcept
cdef Py_ssize_t check_tree(Node* root) except -1


cdef inline void insert(Node** root, Node* node, uint64_t key, uint64_t end) noexcept nogil:
    node.left = node.right = NULL
    node.key = key
    node.end = node.reach = end
    root[0] = node if root[0] == NULL else with_node(root[0], node)


cdef inline void remove(Node** root, Node* node) noexcept nogil:
    if root[0] == node and node.left == node.right:
        root[0] = NULL
    else:
        root[0] = without_node(root[0], node)
