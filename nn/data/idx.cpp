// IDX files: two zero bytes, a type code, the rank, a 32-bit size for each dimension, then the elements. All numbers
// are big-endian. zlib reads a plain file as it does a gzipped one.
#include <heddle/autograd/ops/create.h>
#include <heddle/nn/data/files.h>
#include <heddle/nn/data/images.h>
#include <heddle/tensor/check.h>
#include <zlib.h>

#include <filesystem>

namespace heddle::data {
namespace {

using Bytes = std::vector<std::uint8_t>;

class Inflater {
 public:
  explicit Inflater(const std::string& path) : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    require(file_ != nullptr, "read_idx: cannot read {}", path);
  }

  // At most `count` bytes. Memory grows with what the file really holds, whatever its header claims.
  Bytes read(int64_t count) {
    Bytes bytes;
    for (int got = 1; got > 0 && std::ssize(bytes) < count;) {
      const int64_t had = std::ssize(bytes);
      const int64_t wanted = std::min<int64_t>(count - had, 1 << 20);
      bytes.resize(had + wanted);
      got = gzread(file_.get(), &bytes[had], wanted);
      int status = Z_OK;
      gzerror(file_.get(), &status);
      require(status == Z_OK, "read_idx: {} is {}", path_, status == Z_BUF_ERROR ? "cut short" : "a damaged gzip file");
      bytes.resize(had + got);
    }
    return bytes;
  }

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

template <class T>
T big_endian(const std::uint8_t* bytes) {
  static_assert(std::endian::native == std::endian::little);
  std::array<std::uint8_t, sizeof(T)> reversed{};
  std::reverse_copy(bytes, bytes + sizeof(T), reversed.begin());
  return std::bit_cast<T>(reversed);
}

template <class Stored, class Element = Stored>
Tensor read_elements(Inflater& file, const Shape& shape, const std::string& path) {
  int64_t size = sizeof(Stored);
  for (const int64_t length : shape) {
    require(!__builtin_mul_overflow(size, length, &size), "read_idx: {} claims the impossible shape {}", path, shape);
  }
  const Bytes bytes = file.read(size);
  require(std::ssize(bytes) == size, "read_idx: {} is cut short: the shape {} needs {} bytes, and it holds {}", path,
          shape, size, bytes.size());
  require(file.read(1).empty(), "read_idx: {} holds more than its shape {} needs", path, shape);
  std::vector<Element> elements(size / sizeof(Stored));
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = Element{big_endian<Stored>(&bytes[i * sizeof(Stored)])};
  return tensor(elements, shape);
}

}  // namespace

Tensor read_idx(const std::string& path) {
  require(InputFile("read_idx", path).size() > 0, "read_idx: {} is empty", path);
  Inflater file(path);
  const Bytes magic = file.read(4);
  require(magic.size() == 4 && magic[0] == 0 && magic[1] == 0 && magic[3] <= Shape::kMaxRank,
          "read_idx: {} is not an IDX file", path);
  Shape shape;
  for (int d = 0; d < magic[3]; ++d) {
    const Bytes size = file.read(4);
    require(size.size() == 4, "read_idx: {} is cut short in its header", path);
    shape.push_back(big_endian<std::uint32_t>(size.data()));
  }
  switch (magic[2]) {
    case 0x08: return read_elements<std::uint8_t>(file, shape, path);
    case 0x09: return read_elements<std::int8_t, std::int32_t>(file, shape, path);
    case 0x0B: return read_elements<std::int16_t, std::int32_t>(file, shape, path);
    case 0x0C: return read_elements<std::int32_t>(file, shape, path);
    case 0x0D: return read_elements<float>(file, shape, path);
    case 0x0E: return read_elements<double>(file, shape, path);
    default: fail("read_idx: {} has the unknown type code {}", path, int{magic[2]});
  }
}

Samples read_mnist(const std::string& folder, Split split) {
  const auto read = [&](const char* part) {
    const std::string path = message("{}/{}-{}-ubyte", folder, split == Split::train ? "train" : "t10k", part);
    std::error_code unreadable;
    return read_idx(std::filesystem::exists(path + ".gz", unreadable) ? path + ".gz" : path);
  };
  const Tensor images = read("images-idx3");
  const Tensor labels = read("labels-idx1");
  require(images.dim() == 3 && images.dtype() == DType::u8 && labels.shape() == Shape{images.size(0)},
          "read_mnist: {} has {} images of shape {} and labels of shape {}, not u8 (N, H, W) and (N)", folder,
          images.dtype(), images.shape(), labels.shape());
  return {images.unsqueeze(3).permute({0, 3, 1, 2}), labels.to(DType::i64)};
}

}  // namespace heddle::data
