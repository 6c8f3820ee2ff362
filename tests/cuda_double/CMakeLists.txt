# The CUDA part on the test double: one library, which is also the NCCL that it loads. It needs no
# nvcc. SHARDWISE_CUDA_PART makes any program use it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
shardwise_add_cuda_part(shardwise_cuda_double libshardwise_cuda_double.so ${sources})
target_include_directories(shardwise_cuda_double SYSTEM BEFORE PUBLIC include)
target_compile_options(shardwise_cuda_double PRIVATE -O0)
target_link_options(shardwise_cuda_double PRIVATE LINKER:-Bsymbolic-functions)

# As on a GPU, nothing is fused and a misaligned access is fatal.
set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS
  "-O1;-ffp-contract=off;-fno-strict-aliasing;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")
