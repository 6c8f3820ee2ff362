#include "transport/mpi/session.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/text.hpp"

namespace shardwise::transport::mpi {
namespace {

// Lets the other ranks hear of a failure, and report it themselves, before the launcher ends them.
constexpr std::chrono::milliseconds farewell_time{500};

bool ask(int (*question)(int*), const char* function) {
  int answer = 0;
  check(question(&answer), function);
  return answer != 0;
}

// Some MPIs complain at the end of messages that nobody received, such as a closed group's notices.
void discard_messages(MPI_Comm communicator) {
  for (;;) {
    int found = 0, bytes = 0;
    MPI_Status status;
    MPI_Message message;  // Claimed, since a started call may still be reading too.
    check(MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator, &found, &message, &status),
          "MPI_Improbe");
    if (found == 0) return;
    check(MPI_Get_count(&status, MPI_BYTE, &bytes), "MPI_Get_count");
    std::vector<char> discarded(bytes);
    check(MPI_Mrecv(discarded.data(), bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE), "MPI_Mrecv");
  }
}

}  // namespace

void fail_mpi(int code, const char* function) {
  std::array<char, MPI_MAX_ERROR_STRING + 1> text{};
  int length = 0;
  if (MPI_Error_string(code, text.data(), &length) != MPI_SUCCESS) length = 0;
  throw ResourceError(
      cat(function, " failed with code ", code, ": ", std::string_view(text.data(), length)));
}

Session& Session::open(bool may_start) {
  auto& session = per_process<Session>();
  const std::scoped_lock lock(session.mutex_);
  if (!session.opened_) session.start(may_start);
  session.require_usable();
  return session;
}

bool Session::is_main_thread() { return ask(MPI_Is_thread_main, "MPI_Is_thread_main"); }

void Session::refuse_use() const {
  if (ended_) throw ResourceError("MPI has been finalised");
  throw ResourceError("MPI was started for its main thread alone; ask for MPI_THREAD_MULTIPLE");
}

void Session::start(bool may_start) {
  if (ask(MPI_Finalized, "MPI_Finalized")) throw ResourceError("MPI has been finalised");
  if (!ask(MPI_Initialized, "MPI_Initialized")) {
    if (!may_start) reject("from_mpi needs MPI to be started; call MPI_Init first");
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &thread_level_),
          "MPI_Init_thread");
    started_here_ = true;
  }
  check(MPI_Query_thread(&thread_level_), "MPI_Query_thread");
  check(MPI_Comm_rank(MPI_COMM_WORLD, &world_rank_), "MPI_Comm_rank");
  // MPI_Finalize first deletes the attributes of MPI_COMM_SELF, whoever calls it.
  const auto on_delete = [](MPI_Comm, int, void* session, void*) {
    static_cast<Session*>(session)->before_finalize();
    return MPI_SUCCESS;
  };
  int key = 0;
  check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr),
        "MPI_Comm_create_keyval");
  check(MPI_Comm_set_attr(MPI_COMM_SELF, key, this), "MPI_Comm_set_attr");
  if (on_exit([](int status, void* session) { static_cast<Session*>(session)->at_exit(status); },
              this) != 0) {
    throw ResourceError("cannot register a handler for exit");
  }
  opened_ = true;
}

void Session::keep(std::shared_ptr<net::Endpoint> endpoint, MPI_Comm communicator) {
  const std::scoped_lock lock(mutex_);
  kept_.push_back({std::move(endpoint), communicator});
}

void Session::doom(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  if (cause_.empty()) cause_ = cause;
}

std::string Session::cause() {
  const std::scoped_lock lock(mutex_);
  return cause_;
}

void Session::end_job() {
  doom("a group was closed in the middle of a call");
  const std::string text = cat("shardwise: rank ", world_rank_, " ends the job: ", cause(), "\n");
  static_cast<void>(std::fputs(text.c_str(), stderr));
  static_cast<void>(std::fflush(nullptr));
  std::this_thread::sleep_for(farewell_time);
  MPI_Abort(MPI_COMM_WORLD, 1);
  _exit(1);
}

// MPI_Finalize waits for all ranks, and a failed group's may never come. So the ranks first tell
// each other that they have left, which fails any call that still needs them, and meet.
void Session::before_finalize() {
  try {
    if (!cause().empty()) end_job();
    std::vector<MPI_Request> meetings(kept_.size(), MPI_REQUEST_NULL);
    for (std::size_t i = 0; i < kept_.size(); ++i) {
      kept_[i].endpoint->depart();
      check(MPI_Ibarrier(kept_[i].communicator, &meetings[i]), "MPI_Ibarrier");
    }
    for (int met = 0; met == 0; std::this_thread::sleep_for(std::chrono::microseconds(200))) {
      check(MPI_Testall(static_cast<int>(meetings.size()), meetings.data(), &met,
                        MPI_STATUSES_IGNORE),
            "MPI_Testall");
      for (Kept& kept : kept_) {
        discard_messages(kept.communicator);
        kept.endpoint->tidy();
      }
    }
    ended_ = true;
    for (Kept& kept : kept_) check(MPI_Comm_free(&kept.communicator), "MPI_Comm_free");
  } catch (const Error& error) {
    doom(error.what());
    end_job();
  }
}

// A rank that fails doesn't finalise, which tells the launcher to end the others.
void Session::at_exit(int status) {
  if (!birthplace_.is_here() || ended_) return;
  if (!cause().empty()) end_job();
  if (started_here_ && status == 0 && MPI_Finalize() != MPI_SUCCESS) _exit(1);
}

}  // namespace shardwise::transport::mpi
