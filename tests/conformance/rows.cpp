#include "conformance/rows.hpp"

#include <cstring>

#include "support/arithmetic.hpp"
#include "support/half.hpp"

namespace shardwise::test {
namespace {

Tensor take(const Tensor& tensor, const Sizes& indices, std::int64_t bytes, const Shape& shape) {
  Tensor taken{tensor.dtype, shape, Bytes(indices.size() * bytes)};
  unsigned char* into = taken.pattern.data();
  for (const std::int64_t index : indices) {
    tensor.read(index * bytes, bytes, into);
    into += bytes;
  }
  return taken;
}

template <class From, class Convert>
Tensor converted(const Tensor& tensor, DType dtype, Convert convert) {
  Tensor result{dtype, tensor.shape, Bytes(product(tensor.shape) * dtype.itemsize())};
  for (std::int64_t i = 0, count = product(tensor.shape); i < count; ++i) {
    From from;
    tensor.read(i * sizeof from, sizeof from, reinterpret_cast<unsigned char*>(&from));
    const auto to = convert(from);
    std::memcpy(&result.pattern[i * sizeof to], &to, sizeof to);
  }
  return result;
}

Tensor fold_in_float32(std::vector<Tensor> terms, Op op) {
  const DType dtype = terms[0].dtype;
  const HalfFormat format = dtype == DType::float16 ? float16_format : bfloat16_format;
  for (Tensor& term : terms) {
    term = converted<std::uint16_t>(term, DType::float32, [&](auto x) { return format.decode(x); });
  }
  return converted<float>(fold_left(std::move(terms), op, Precision::wide), dtype,
                          [&](float x) { return format.encode(x); });
}

}  // namespace

Array array_of(const Tensor& tensor) {
  Array array = Array::empty(tensor.shape, tensor.dtype);
  tensor.read(0, tensor.nbytes(), static_cast<unsigned char*>(array.data()));
  return array;
}

Shape with_rows(Shape shape, std::int64_t rows) {
  shape[0] = rows;
  return shape;
}

Tensor take_rows(const Tensor& tensor, const Sizes& rows) {
  return take(tensor, rows, product(tensor.shape, 1) * tensor.dtype.itemsize(),
              with_rows(tensor.shape, std::ssize(rows)));
}

Tensor take_elements(const Tensor& tensor, const Sizes& indices, const Shape& shape) {
  return take(tensor, indices, tensor.dtype.itemsize(), shape);
}

Tensor fold_left(std::vector<Tensor> terms, Op op, Precision precision) {
  if (terms.size() == 1) return terms[0];
  const DType dtype = terms[0].dtype;
  if ((dtype == DType::float16 || dtype == DType::bfloat16) && precision == Precision::wide) {
    return fold_in_float32(std::move(terms), op);
  }
  for (std::size_t i = 1; i < terms.size(); ++i) {
    terms[0] =
        reduce_tree(std::array{terms[0], terms[i]}, op == Op::mean ? Op::sum : op, precision);
    terms[i] = identity(dtype, terms[0].shape, Op::sum);
  }
  // What is left is the total and zeros, so their mean is the total divided once.
  return op == Op::mean ? reduce_tree(terms, op, precision) : terms[0];
}

void require_none(const std::string& faults, const std::string& where) {
  if (!faults.empty()) throw std::runtime_error(faults + "\nin " + where);
}

void for_each_seed(const Group& group, int quick_count,
                   const std::function<void(Random& common, Random& own)>& body) {
  for (int index = 0; index < seed_count(quick_count); ++index) {
    const std::uint64_t seed = seed_for(group, index);
    Random common(seed);
    Random own(seed, 1000 + group.rank());
    try {
      body(common, own);
    } catch (const std::exception& error) {
      throw std::runtime_error(error.what() + ("\nwith seed " + std::to_string(seed)));
    }
  }
}

}  // namespace shardwise::test
