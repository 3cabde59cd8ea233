// The one file that calls MPI. A program that never asks for the world does not link it.
#include <heddle/nn/parallel/data_parallel.h>
#include <heddle/tensor/check.h>

#include <cstdlib>
#include <cstring>

#ifdef HEDDLE_HAS_MPI
#include <mpi.h>
#include <sched.h>

#include <thread>
#endif

namespace heddle::parallel {
namespace {

struct Alone : Group {
  void sum(const void* values, void* sums, int64_t count, DType dtype) override {
    std::memcpy(sums, values, count * size_of(dtype));
  }
  void broadcast(void* /*data*/, int64_t /*bytes*/) override {}
};

#ifdef HEDDLE_HAS_MPI
// MPI's default handler ends the job on any error, so no call returns one.
struct Mpi : Group {
  static constexpr int64_t kPiece = int64_t{1} << 28;  // its counts are ints

  Mpi() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    // Finalising waits for the other ranks. One that has failed must just leave, so that mpirun stops them.
    on_exit([](int status, void*) { status == 0 ? MPI_Finalize() : 0; }, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm machine{};
    int neighbours = 1;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_size(machine, &neighbours);
    MPI_Comm_free(&machine);

    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    const int fair = static_cast<int>(std::thread::hardware_concurrency()) / neighbours;
    setenv("HEDDLE_THREADS", std::to_string(std::max(1, std::min(CPU_COUNT(&allowed), fair))).c_str(), 0);
  }

  void sum(const void* values, void* sums, int64_t count, DType dtype) override {
    for (int64_t done = 0; done < count; done += kPiece) {
      const int64_t skipped = done * size_of(dtype);
      MPI_Allreduce(static_cast<const char*>(values) + skipped, static_cast<char*>(sums) + skipped,
                    static_cast<int>(std::min(kPiece, count - done)), dtype == DType::f64 ? MPI_DOUBLE : MPI_FLOAT,
                    MPI_SUM, MPI_COMM_WORLD);
    }
  }

  void broadcast(void* data, int64_t bytes) override {
    for (int64_t done = 0; done < bytes; done += kPiece)
      MPI_Bcast(static_cast<char*>(data) + done, static_cast<int>(std::min(kPiece, bytes - done)), MPI_BYTE, 0,
                MPI_COMM_WORLD);
  }
};
#endif

std::shared_ptr<Group> join() {
  // Open MPI and Slurm set the first, and MPICH the second.
  if (std::getenv("PMIX_RANK") == nullptr && std::getenv("PMI_RANK") == nullptr) return std::make_shared<Alone>();
#ifdef HEDDLE_HAS_MPI
  return std::make_shared<Mpi>();
#else
  fail("this program was started by mpirun, but Heddle was built without MPI; install it, and run CMake again");
#endif
}

}  // namespace

const std::shared_ptr<Group>& world() {
  static const std::shared_ptr<Group> group = join();
  return group;
}

}  // namespace heddle::parallel
