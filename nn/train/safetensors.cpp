// The file is the header's length in 8 bytes, a JSON header that gives each tensor's dtype, shape and range of bytes,
// then those ranges end to end. Numbers are little-endian.
#include <heddle/nn/data/files.h>
#include <heddle/nn/train/safetensors.h>
#include <heddle/tensor/check.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

namespace heddle {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little);
constexpr int64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr const char* kMetadata = "__metadata__";

// In the order of DType.
constexpr std::array<std::string_view, 7> kDTypeNames{"BOOL", "U8", "I32", "I64", "BF16", "F32", "F64"};

struct Entry {
  std::string name;
  Shape shape;
  DType dtype = DType::f32;
  bool half = false;  // F16 in the file
  int64_t begin = 0, end = 0;
};

float from_half(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >= 0x8000 ? -magnitude : magnitude;
}

bool is_size_list(const json& list) {
  return list.is_array() && std::all_of(list.begin(), list.end(), [](const json& size) {
           return size.is_number_unsigned() && size.get<std::uint64_t>() <= INT64_MAX;
         });
}

Entry parse_entry(const std::string& path, const std::string& name, json& fields) {
  require(fields.is_object() && fields["dtype"].is_string() && is_size_list(fields["shape"]) &&
              is_size_list(fields["data_offsets"]) && fields["data_offsets"].size() == 2,
          "load: '{}' in {} lacks a valid dtype, shape or data_offsets", name, path);
  require(fields["shape"].size() <= Shape::kMaxRank, "load: '{}' in {} has more than {} dimensions", name, path,
          Shape::kMaxRank);
  const std::string dtype = fields["dtype"];
  Entry entry{
      .name = name, .half = dtype == "F16", .begin = fields["data_offsets"][0], .end = fields["data_offsets"][1]};
  const auto known =
      std::find(kDTypeNames.begin(), kDTypeNames.end(), entry.half ? "F32" : dtype) - kDTypeNames.begin();
  require(known < std::ssize(kDTypeNames), "load: '{}' in {} is {}, which Heddle does not read", name, path, dtype);
  entry.dtype = static_cast<DType>(known);

  int64_t bytes = entry.half ? 2 : size_of(entry.dtype);
  bool overflow = false;
  for (const int64_t size : fields["shape"]) {
    entry.shape.push_back(size);
    overflow = overflow || __builtin_mul_overflow(bytes, size, &bytes);
  }
  require(!overflow && bytes == entry.end - entry.begin, "load: '{}' in {} has {} bytes, which does not fit {} {}",
          name, path, entry.end - entry.begin, dtype, entry.shape);
  return entry;
}

Tensor decode(const Entry& entry, std::string bytes) {
  if (entry.dtype == DType::boolean) {
    for (char& byte : bytes) byte = byte != 0 ? 1 : 0;
  }
  if (!entry.half) return Tensor::from_host(bytes.data(), entry.shape, {entry.dtype});
  std::vector<float> values(bytes.size() / 2);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = from_half(std::bit_cast<std::uint16_t>(std::array{bytes[2 * i], bytes[2 * i + 1]}));
  }
  return Tensor::from_host(values.data(), entry.shape, {entry.dtype});
}

}  // namespace

void save_safetensors(const std::string& path, const StateDict& tensors, const Metadata& metadata) {
  require(!tensors.contains(kMetadata), "save: the name '{}' is reserved", kMetadata);
  // The widest dtypes go first, which aligns every tensor with no gaps.
  nn::NamedTensors ordered(tensors.begin(), tensors.end());
  std::stable_sort(ordered.begin(), ordered.end(),
                   [](const auto& a, const auto& b) { return size_of(a.second.dtype()) > size_of(b.second.dtype()); });
  json header = json::object();
  if (!metadata.empty()) header[kMetadata] = metadata;
  int64_t end = 0;
  for (const auto& [name, tensor] : ordered) {
    const int64_t begin = end;
    end += tensor.numel() * size_of(tensor.dtype());
    header[name] = {{"dtype", kDTypeNames[static_cast<size_t>(tensor.dtype())]},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {begin, end}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::type_error&) {
    fail("save: a name or the metadata for {} is not UTF-8", path);
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  require(std::ssize(text) <= kMaxHeaderBytes, "save: the names and metadata for {} exceed 100 MB", path);

  data::AtomicFile file("save", path);
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
  file.write({length.data(), length.size()});
  file.write(text);
  for (const auto& [name, tensor] : ordered) {
    std::string bytes(tensor.numel() * size_of(tensor.dtype()), '\0');
    tensor.read(bytes.data(), tensor.dtype(), tensor.numel());
    file.write(bytes);
  }
  file.commit();
}

Safetensors load_safetensors(const std::string& path) {
  data::InputFile file("load", path);
  const std::string start = file.read(8);
  int64_t length = 0;
  std::memcpy(&length, start.data(), 8);
  if (length < 0 || length > std::min(file.size() - 8, kMaxHeaderBytes)) {
    require(!start.starts_with("PK\3\4") && !start.starts_with("\x80\2"),
            "load: {} is a zip file or a pickle; convert it in Python with "
            "safetensors.torch.save_file(torch.load(OLD), NEW)",
            path);
    fail("load: {} is cut short or not a safetensors file: its header claims {} of its {} bytes", path,
         static_cast<std::uint64_t>(length), file.size());
  }
  json header = json::parse(file.read(length), nullptr, false);
  require(header.is_object(), "load: {} is not a safetensors file: its header is not a JSON object", path);

  Safetensors result;
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() != kMetadata) {
      entries.push_back(parse_entry(path, item.key(), item.value()));
      continue;
    }
    for (const auto& note : item.value().items()) {
      require(item.value().is_object() && note.value().is_string(), "load: the metadata of {} is not text", path);
      result.metadata[note.key()] = note.value();
    }
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return std::tie(a.begin, a.end) < std::tie(b.begin, b.end); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    require(entry.begin == end, "load: '{}' in {} overlaps another tensor or follows a gap", entry.name, path);
    end = entry.end;
  }
  const int64_t held = file.size() - 8 - length;
  require(end == held, "load: {} is {}: its tensors need {} bytes, and it holds {}", path,
          end > held ? "cut short" : "too long", end, held);
  for (const Entry& entry : entries) result.tensors[entry.name] = decode(entry, file.read(entry.end - entry.begin));
  return result;
}

}  // namespace heddle
