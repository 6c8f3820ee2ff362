#include "invoke.hpp"

#include "collectives/group_state.hpp"

namespace shardwise::python {

Input Arrays::input(Arg object, const char* name) {
  Operand operand = read_operand(object, name, &gpu);
  if (count_ == 0) kind = std::move(operand.kind);
  held_.at(count_++) = std::move(operand.holder);
  return std::move(operand.view);
}

Output Arrays::output(Arg object, const char* name) {
  if (object.is_none()) return gpu.room();
  Operand operand = write_operand(object, name, gpu);
  held_.at(count_++) = std::move(operand.holder);
  out_ = nb::borrow(object);
  return as_output(operand);
}

nb::object Arrays::result(const Array& array) {
  nb::object given = nb::none();
  if (array && !gives_nothing) given = out_ ? out_ : to_python(array, kind, gpu);
  gpu.finish();
  return gives_scalar && !out_ ? as_scalar(given) : given;
}

nb::tuple results_of(std::span<Arrays> arrays, std::span<const Array> results) {
  nb::list list;
  for (std::size_t i = 0; i < arrays.size(); ++i)
    list.append(arrays[i].result(i < results.size() ? results[i] : Array()));
  return nb::tuple(list);
}

// Never destroyed: at exit a library thread may still be using an orphan's arrays.
std::vector<std::unique_ptr<PendingWork::State>>& PendingWork::orphans() {
  return per_process<std::vector<std::unique_ptr<State>>>();
}

PendingWork::PendingWork(Work work, std::vector<Arrays> arrays, bool gives_tuple)
    : state_(std::make_unique<State>(State{std::move(arrays), std::move(work), gives_tuple, {}})) {
  // Freeing one can run any Python code, so the list is taken out of reach first.
  for (auto& orphan : std::exchange(orphans(), {})) {
    if (!orphan->work.done()) orphans().push_back(std::move(orphan));
  }
}

PendingWork::~PendingWork() {
  try {
    if (state_ && !state_->work.done()) orphans().push_back(std::move(state_));
  } catch (
      const Error&) {  // NOLINT(bugprone-empty-catch): a forked child has no thread to wait for.
  }
}

nb::object PendingWork::wait() {
  if (state_->result) return state_->result;
  const std::vector<Array> results = without_gil([&] { return state_->work.wait_all(); });
  const nb::tuple all = results_of(state_->arrays, results);
  if (state_->gives_tuple) return state_->result = all;
  return state_->result = all.size() == 0 ? nb::none() : nb::object(all[0]);
}

std::string reason_for_failure() {
  try {
    throw;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string text = printable(nb::str(error.value()));
    const bool is_ours = error.matches(package_attribute("_errors", "ArgumentError"));
    return is_ours ? text : cat(nb::type_name(error.type()).c_str(), ": ", text);
  } catch (const std::exception& error) {
    return error.what();
  }
}

nb::object refuse(const Group& group, const char* call, Arg start) {
  std::string reason;
  try {
    reason = reason_for_failure();
  } catch (const nb::python_error&) {
    without_gil([&] { group.close(); });  // Ctrl-C, or the like: this rank will not make the call.
    throw;
  }
  const auto& state = detail::Access::state(group);
  const auto body = [reason](detail::Call&) -> Array { reject(reason); };
  if (!start.is_none())
    return PendingWork(detail::Access::make_work(state, state->start(call, body)), {})
        .wrap_in(start);
  without_gil([&] { state->run(call, body); });
  return nb::none();
}

}  // namespace shardwise::python
