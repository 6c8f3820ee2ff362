// The kernels of the exact and the tree sums, each followed by the rounding that ends a sum.
#include <bit>
#include <cstring>
#include <memory>

#include "core/text.hpp"
#include "kernels/digests.hpp"
#include "kernels/long_sum.hpp"
#include "kernels/scattered_sums.hpp"
#include "kernels/sum_writer.hpp"
#include "kernels/table.hpp"

namespace shardwise::test {
namespace {

/// Terms in row-major order, as the accumulator's dtype. Each column is one sum.
struct Matrix {
  Bytes bytes;
  std::int64_t rows, columns;

  [[nodiscard]] kernels::Tile tile() const {
    return {bytes.data(), std::ssize(bytes) / rows, rows, columns};
  }
  [[nodiscard]] double at(std::int64_t row, std::int64_t column) const {
    double term = 0;
    std::memcpy(&term, &bytes[8 * (row * columns + column)], 8);
    return term;
  }
};

Bytes widened(Bytes values, DType from, DType to) {
  if (from == to) return values;
  const kernels::Table& table = kernels::table();
  const kernels::ConvertLoop widen = from == DType::float16    ? table.float16.widen
                                     : from == DType::bfloat16 ? table.bfloat16.widen
                                                               : table.sums.widen_float32;
  Bytes wide(2 * values.size());
  widen(values.data(), wide.data(), std::ssize(values) / from.itemsize());
  return widened(std::move(wide), is_half(from) ? DType::float32 : DType::float64, to);
}

void sum_in_tree(const Matrix& terms, const kernels::SumWriter& writer) {
  const kernels::SumLoops& loops = kernels::table().sums;
  const auto tree =
      writer.accumulator() == DType::float32 ? loops.tree_float32 : loops.tree_float64;
  kernels::Tile tile = terms.tile();
  tile.rows = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(tile.rows)));
  Bytes sums(tile.stride), spare(terms.bytes.size());
  tree(tile, sums.data(), spare.data());
  writer.write_accumulated(0, sums.data(), terms.columns);
}

void sum_in_long_sums(const Matrix& terms, const kernels::SumWriter& writer) {
  std::vector<double> sums(terms.columns), line(terms.rows);
  for (std::int64_t column = 0; column < terms.columns; ++column) {
    for (std::int64_t row = 0; row < terms.rows; ++row) line[row] = terms.at(row, column);
    kernels::LongSum sum;
    sum.add(reinterpret_cast<const std::byte*>(line.data()), terms.rows);
    sum.carry();
    sums[column] = sum.round(writer.exact_rounding());
  }
  writer.write_exact(0, sums.data(), terms.columns);
}

// A sum that a pair cannot hold comes out as NaN.
void sum_in_pairs(const Matrix& terms, const kernels::SumWriter& writer) {
  const kernels::SumLoops& loops = kernels::table().sums;
  std::vector<double> high(terms.columns, -0.0), low(terms.columns, -0.0);
  loops.add_to_pairs(terms.tile(), high.data(), low.data());
  loops.round_pairs(high.data(), low.data(), terms.columns, writer.exact_rounding());
  writer.write_exact(0, high.data(), terms.columns);
}

void sum_scattered(const Matrix& terms, const kernels::SumWriter& writer) {
  static const auto sums = std::make_unique<kernels::ScatteredSums>();
  sums->start(terms.columns);
  do {
    for (std::int64_t row = 0; row < terms.rows; ++row) {
      for (std::int64_t i = 0; i < terms.columns; ++i) sums->add(i, terms.at(row, i));
    }
  } while (sums->end_pass(writer.exact_rounding()));
  writer.write_exact(0, sums->results(), terms.columns);
}

using Method = void (*)(const Matrix&, const kernels::SumWriter&);

void print_sum(const char* name, Method method, DType dtype, bool mean) {
  Line line(cat(name, mean ? " mean of " : " sum of ", dtype));
  Random random(0);
  for (const Mix mix : mixes) {
    for (const std::int64_t rows : {1, 2, 5, 8, 67, 2051}) {
      for (const std::int64_t columns : {1, 2, 37}) {
        Bytes result(columns * dtype.itemsize());
        const kernels::SumWriter writer(View(result.data(), dtype, {columns}), mean ? rows : 1);
        const DType as = method == sum_in_tree ? writer.accumulator() : DType::float64;
        method({widened(draw(random, dtype, rows * columns, mix), dtype, as), rows, columns},
               writer);
        line.add(result);
      }
    }
  }
}

}  // namespace

void print_sums() {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const bool mean : {false, true}) {
      print_sum("tree", sum_in_tree, dtype, mean);
      print_sum("long", sum_in_long_sums, dtype, mean);
      print_sum("paired", sum_in_pairs, dtype, mean);
      print_sum("scattered", sum_scattered, dtype, mean);
    }
  }
}

}  // namespace shardwise::test
