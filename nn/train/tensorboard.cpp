// An event file is a list of records: a length, its checksum, an Event in protobuf's encoding, and its checksum.
#include <heddle/nn/train/tensorboard.h>
#include <heddle/tensor/check.h>
#include <isa-l/crc.h>
#include <unistd.h>
#include <utf8.h>

#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <protozero/pbf_writer.hpp>

namespace heddle::train {
namespace {

// Field numbers, from TensorBoard's event.proto and summary.proto.
enum EventField : std::uint8_t { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueNumber = 2;
constexpr int kSessionStatus = 1;
constexpr int kStatusStart = 1;

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

template <class Fill>
std::string event(std::int64_t step, const Fill& fill) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  writer.add_double(kWallTime, 1e-9 * static_cast<double>(nanoseconds_now()));
  writer.add_int64(kStep, step);
  fill(writer);
  return bytes;
}

template <class T>
std::string bytes_of(T number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(number);
  return {bytes.begin(), bytes.end()};
}

// The checksum is CRC-32C, rotated and offset.
std::string with_checksum(std::string bytes) {
  const std::uint32_t crc =
      ~crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size()), ~0U);
  return bytes + bytes_of(std::rotr(crc, 15) + 0xA282EAD8U);
}

}  // namespace

SummaryWriter::SummaryWriter(const std::string& folder, SummaryOptions options) {
  data::make_folders(folder, "SummaryWriter");
  // TensorBoard reads files in the order of their names, so these carry the time to the nanosecond.
  const std::int64_t now = nanoseconds_now();
  path_ = message("{}/events.out.tfevents.{:010}.{:09}.{}", folder, now / 1'000'000'000, now % 1'000'000'000, getpid());
  file_.reset(std::fopen(path_.c_str(), "wbxe"));
  if (file_ == nullptr) fail("SummaryWriter: cannot write {}: {}", path_, std::strerror(errno));
  write(event(0, [](protozero::pbf_writer& e) { e.add_string(kFileVersion, "brain.Event:2"); }));
  // Every file has a start, because TensorBoard purges nothing at the first one that it meets.
  write(event(options.purge_step, [](protozero::pbf_writer& e) {
    protozero::pbf_writer(e, kSessionLog).add_enum(kSessionStatus, kStatusStart);
  }));
}

void SummaryWriter::scalar(const std::string& tag, double value, std::int64_t step) {
  require(utf8::is_valid(tag.begin(), tag.end()), "SummaryWriter: a tag is not UTF-8");
  write(event(step, [&](protozero::pbf_writer& e) {
    protozero::pbf_writer summary(e, kSummary);
    protozero::pbf_writer entry(summary, kSummaryValue);
    entry.add_string(kValueTag, tag);
    entry.add_float(kValueNumber, static_cast<float>(value));
  }));
}

void SummaryWriter::write(const std::string& event) {
  const std::string record = with_checksum(bytes_of(std::uint64_t{event.size()})) + with_checksum(event);
  if (std::fwrite(record.data(), 1, record.size(), file_.get()) != record.size() || std::fflush(file_.get()) != 0) {
    fail("SummaryWriter: cannot write {}: {}", path_, std::strerror(errno));
  }
}

}  // namespace heddle::train
