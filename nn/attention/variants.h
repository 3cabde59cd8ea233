// Every attention variant, as a value for a layer's `attention` option. Each has a source file of its own, which gives
// its paper and its cost, and docs/attention.md shows them all. `max_length` is the longest sequence that it will meet.
#pragma once

#include <heddle/nn/attention/mechanism.h>
#include <heddle/nn/attention/patterns.h>

#include <string_view>

namespace heddle::attention {

// From a name and its options, as in "longformer:radius=128,globals=2". Patterns combine: a+b is a union, a&b an
// intersection, and a/b gives the heads a and b in turn.
Variant by_name(std::string_view text, int64_t max_length);
std::vector<std::string> names();

// Scores fall with distance, at a slope for each head.
Variant alibi(const Pattern& pattern = {});

// Learned tokens before the sequence, which see and are seen by all. A stack adds them, and strips them at its end.
Variant added_globals(int64_t count = 2, const Pattern& pattern = local());

struct SparseTransformerOptions {
  enum class Parts : std::uint8_t { merged, by_head, by_layer };
  int64_t block = 128;
  int64_t summary = 0;  // 0 is the strided pattern; the fixed one sees this many tokens at the end of every block
  Parts parts = Parts::merged;
};
Variant sparse_transformer(const SparseTransformerOptions& options = {});

struct LongformerOptions {
  int64_t radius = 256;
  int64_t dilation = 1;
  std::vector<int64_t> globals = {0};
  bool tied = false;  // global queries use the layer's own projections, and not a second set
};
Variant longformer(const LongformerOptions& options = {});

// The causal option is set by each call, and each layer adds its number to the seed.
Variant bigbird(const RandomOptions& options = {});

struct EtcOptions {
  int64_t globals = 16;
  int64_t segment = 64;  // global token t stands for tokens [t * segment, (t + 1) * segment)
  int64_t radius = 84;
  int64_t clip = 12;        // distances past it share a label
  bool restricted = false;  // of the long stream, a global token sees only its own segment
};
Variant etc(const EtcOptions& options = {});

struct ReformerOptions {
  int64_t buckets = 16;  // about max_length / 64
  int64_t rounds = 8;
  int64_t radius = 64;  // in places within a bucket
};
Variant reformer(const ReformerOptions& options = {});

struct RoutingOptions {
  int64_t clusters = 16;  // about max_length / size
  int64_t size = 64;
  double decay = 0.999;
  double commitment = 1e-4;
};
Variant routing(const RoutingOptions& options = {});

struct SinkhornOptions {
  int64_t max_length = 1024;
  int64_t block = 64;
  int64_t iterations = 7;
  double temperature = 0.75;
  int64_t cut = 0;  // above 0 it is SortCut: every query sees just this many sorted blocks
};
Variant sinkhorn(const SinkhornOptions& options = {});

struct LinformerOptions {
  int64_t max_length = 1024;
  int64_t rank = 256;
  bool shared = false;  // one projection for keys and values
};
Variant linformer(const LinformerOptions& options = {});

struct CompressedOptions {
  int64_t ratio = 3;
  bool null_slot = true;  // a learned key and value, which the first queries of a causal call need
};
Variant memory_compressed(const CompressedOptions& options = {});

Variant linear_attention();
Variant efficient_attention();

struct PerformerOptions {
  int64_t features = 256;
  int64_t redraw = 1000;  // training calls between new features; 0 means never
};
Variant performer(const PerformerOptions& options = {});

struct SynthesizerOptions {
  enum class Form : std::uint8_t { dense, random, factorized_random, factorized_dense };
  int64_t max_length = 1024;
  Form form = Form::dense;
  int64_t rank = 32;    // of the factorised random form
  bool frozen = false;  // the random forms keep their first values
  bool mixed = false;   // with the usual dot products, in shares that each head learns
};
Variant synthesizer(const SynthesizerOptions& options = {});

struct RecurrentOptions {
  int64_t segment = 512;
  int64_t memory = 512;
  int64_t compressed = 0;  // above 0 it is the Compressive Transformer, with this many further slots
  int64_t ratio = 4;       // tokens a slot
};
Variant transformer_xl(const RecurrentOptions& options = {});

struct AdaptiveSpanOptions {
  int64_t max_span = 8192;
  int64_t ramp = 32;
  double start = 0;  // each head's span, as a share of max_span
  double penalty = 5e-7;
};
Variant adaptive_span(const AdaptiveSpanOptions& options = {});

}  // namespace heddle::attention
