"""Plans for the matrices that cuBLAS and cuSOLVER serve."""
