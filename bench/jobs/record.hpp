// The line of JSON that the driver reads.
#pragma once

#include <cstdint>
#include <iostream>
#include <string_view>

#include "shardwise/dtype.hpp"

namespace shardwise::bench {

inline void print_record(std::string_view what, DType dtype, std::int64_t bytes, int ranks,
                         std::string_view contender, double value) {
  std::cout << R"({"call": ")" << what << R"(", "dtype": ")" << dtype.name() << R"(", "size": )"
            << bytes << R"(, "ranks": )" << ranks << R"(, "contender": ")" << contender
            << R"(", "value": )" << value << "}\n"
            << std::flush;
}

}  // namespace shardwise::bench
