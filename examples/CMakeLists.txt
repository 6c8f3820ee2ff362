add_executable(poisson poisson.cpp)
target_link_libraries(poisson PRIVATE shardwise::shardwise)

foreach(example heat molecular_dynamics)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE shardwise::shardwise)
  # A compiler may fuse a multiply and an add in one copy of a loop and not in another, and which
  # copy an element meets depends on the split.
  target_compile_options(${example} PRIVATE -ffp-contract=off)
endforeach()
