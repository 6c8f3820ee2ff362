// Solves Poisson's equation, -(u_xx + u_yy) = f, on the unit square with u = 0 on its edge, by
// conjugate gradients on a five-point stencil. Each rank holds some rows of the grid.
//
//     shardwise run -n 4 poisson [ROWS [COLUMNS [MAX_ITERATIONS]]]
//
// For a problem of your own, change `source`, and drop or change `exact` and `error_bound`.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <shardwise/shardwise.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace sw = shardwise;

namespace {

using Index = std::int64_t;

// The problem: u(x, y) = g(x) g(y). A product of sines would be an eigenvector of the stencil, and
// would be solved in one step.
double g(double t) { return t * (1 - t) * std::exp(t); }
double g_second_derivative(double t) { return -t * (t + 3) * std::exp(t); }
double exact(double x, double y) { return g(x) * g(y); }
double source(double x, double y) {
  return -(g_second_derivative(x) * g(y) + g(x) * g_second_derivative(y));
}

// The interior points of the square, and the rows that this rank holds.
struct Grid {
  Grid(const sw::Group& ranks, Index all_rows, Index all_columns)
      : group(ranks),
        columns(all_columns),
        dx(1.0 / static_cast<double>(all_columns + 1)),
        dy(1.0 / static_cast<double>(all_rows + 1)) {
    const std::vector<Index> sizes = sw::split_sizes(all_rows, group.size());
    rows = sizes[group.rank()];
    first_row = group.scan(rows, {.exclusive = true});
    // With fewer rows than ranks, the last ranks have none, and no neighbours.
    has_previous = rows > 0 && first_row > 0;
    has_next = rows > 0 && first_row + rows < all_rows;
  }

  [[nodiscard]] double x(Index column) const { return static_cast<double>(column + 1) * dx; }
  [[nodiscard]] double y(Index row) const { return static_cast<double>(first_row + row + 1) * dy; }

  sw::Group group;
  Index columns;
  double dx;
  double dy;
  Index rows = 0;
  Index first_row = 0;
  bool has_previous = false;
  bool has_next = false;
};

// One value for each of this rank's points. Rows -1 and `rows` are ghosts: copies of the
// neighbours' rows, or zeros at the edge of the square.
class Field {
 public:
  explicit Field(const Grid& grid) : columns_(grid.columns), values_((grid.rows + 2) * columns_) {}

  std::span<double> row(Index i) {
    return std::span(values_).subspan((i + 1) * columns_, columns_);
  }
  std::span<double> owned() {
    return std::span(values_).subspan(columns_, values_.size() - 2 * columns_);
  }

 private:
  Index columns_;
  std::vector<double> values_;
};

void exchange_ghosts(const Grid& grid, Field& u) {
  const sw::Group& group = grid.group;
  const auto swap_with = [&](int peer, Index edge, Index ghost) {
    group.sendrecv(u.row(edge), peer, peer, {.out = u.row(ghost)});
  };
  // Pairs 0-1, 2-3, ... go first and pairs 1-2, 3-4, ... second, so no wait runs down the chain.
  const bool even = group.rank() % 2 == 0;
  for (const bool forwards : {even, !even}) {
    if (forwards && grid.has_next) swap_with(group.rank() + 1, grid.rows - 1, grid.rows);
    if (!forwards && grid.has_previous) swap_with(group.rank() - 1, 0, -1);
  }
}

// result = -(u_xx + u_yy)
void apply_stencil(const Grid& grid, Field& u, Field& result) {
  exchange_ghosts(grid, u);
  const double wx = 1 / (grid.dx * grid.dx);
  const double wy = 1 / (grid.dy * grid.dy);
  for (Index i = 0; i < grid.rows; ++i) {
    const auto previous = u.row(i - 1);
    const auto here = u.row(i);
    const auto next = u.row(i + 1);
    const auto out = result.row(i);
    for (Index j = 0; j < grid.columns; ++j) {
      const double left = j > 0 ? here[j - 1] : 0;
      const double right = j + 1 < grid.columns ? here[j + 1] : 0;
      out[j] = wx * (2 * here[j] - left - right) + wy * (2 * here[j] - previous[j] - next[j]);
    }
  }
}

// Every rank gets the same bits, so all of them leave the solver's loop in the same iteration.
double dot(const Grid& grid, Field& a, Field& b) {
  const auto x = a.owned();
  return grid.group.all_reduce(std::transform_reduce(x.begin(), x.end(), b.owned().begin(), 0.0));
}

// y = a x + b y
void combine(double a, Field& x, double b, Field& y) {
  std::ranges::transform(x.owned(), y.owned(), y.owned().begin(),
                         [=](double xi, double yi) { return a * xi + b * yi; });
}

struct Solution {
  Field u;
  Index iterations = 0;
  bool converged = false;
};

Solution solve(const Grid& grid, Field residual, Index max_iterations) {
  constexpr double tolerance = 1e-10;  // Of the residual's norm, relative to the first.
  Solution solution{Field(grid)};
  Field direction = residual;
  Field image(grid);
  double norm2 = dot(grid, residual, residual);
  const double target = tolerance * tolerance * norm2;
  for (; norm2 > target && solution.iterations < max_iterations; ++solution.iterations) {
    apply_stencil(grid, direction, image);
    const double step = norm2 / dot(grid, direction, image);
    combine(step, direction, 1, solution.u);
    combine(-step, image, 1, residual);
    const double previous_norm2 = norm2;
    norm2 = dot(grid, residual, residual);
    combine(1, residual, norm2 / previous_norm2, direction);
  }
  solution.converged = norm2 <= target;
  return solution;
}

Field sample(const Grid& grid, double (*function)(double, double)) {
  Field field(grid);
  for (Index i = 0; i < grid.rows; ++i) {
    for (Index j = 0; j < grid.columns; ++j) field.row(i)[j] = function(grid.x(j), grid.y(i));
  }
  return field;
}

double largest_error(const Grid& grid, Field& u) {
  Field difference = sample(grid, exact);
  combine(1, u, -1, difference);
  double largest = 0;
  for (const double error : difference.owned()) largest = std::max(largest, std::abs(error));
  return grid.group.all_reduce(largest, {.op = sw::Op::max});
}

// The stencil errs by at most (dx^2 + dy^2) / 12 times the largest fourth derivative of u, and by
// the maximum principle the solution errs by at most an eighth of that.
double error_bound(const Grid& grid) {
  constexpr double largest_fourth_derivative = 19.1;
  return (grid.dx * grid.dx + grid.dy * grid.dy) * largest_fourth_derivative / 96;
}

constexpr const char* usage = "Usage: poisson [ROWS [COLUMNS [MAX_ITERATIONS]]]";

Index parse_count(std::string_view text) {
  int count = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || stop != text.data() + text.size() || count < 1) {
    throw std::invalid_argument("'" + std::string(text) + "' is not a positive whole number");
  }
  return count;
}

bool solve_and_check(const sw::Group& group, std::span<char*> args) {
  if (args.size() > 3) throw std::invalid_argument("too many arguments");
  const Index rows = !args.empty() ? parse_count(args[0]) : 255;
  const Index columns = args.size() > 1 ? parse_count(args[1]) : rows;
  const Index max_iterations = args.size() > 2 ? parse_count(args[2]) : 20 * (rows + columns);

  const Grid grid(group, rows, columns);
  Solution solution = solve(grid, sample(grid, source), max_iterations);
  const double error = largest_error(grid, solution.u);
  const bool passed = solution.converged && error <= error_bound(grid);
  if (group.rank() == 0) {
    std::printf("%ld x %ld grid on %d rank%s, rows split as", rows, columns, group.size(),
                group.size() == 1 ? "" : "s");
    for (const Index size : sw::split_sizes(rows, group.size())) std::printf(" %ld", size);
    std::printf("\n%s after %ld iterations\n", solution.converged ? "converged" : "not converged",
                solution.iterations);
    std::printf("largest error %.3e, allowed %.3e: %s\n", error, error_bound(grid),
                passed ? "passed" : "FAILED");
  }
  return passed;
}

}  // namespace

int main(int argc, char** argv) {
  const std::span<char*> args(argv + 1, argv + argc);
  try {
    const sw::Group group = sw::world();
    if (args.size() == 1 && std::string_view(args[0]) == "--help") {
      if (group.rank() == 0) std::puts(usage);
      return 0;
    }
    try {
      return solve_and_check(group, args) ? 0 : 1;
    } catch (const std::invalid_argument& error) {
      if (group.rank() == 0) std::fprintf(stderr, "poisson: %s\n%s\n", error.what(), usage);
      return 2;
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "poisson: %s\n", error.what());
    return 1;
  }
}
