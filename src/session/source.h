#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "driver/source.h"
#include "onnx/rewrite.h"
#include "session/pinned_file.h"

namespace insitu {

struct OpenOptions {
  bool mmap = false;  ///< An artifact is mapped, and not read.
  /// Where an ONNX model's external data is, if not beside it.
  std::string data_folder;
  onnx::ExternalFiles data_files;  ///< These take the place of files.
  std::map<std::string, onnx::Replacement> initializers;
};

/// A model as the user gave it: the bytes that were read when it was opened. Whatever happens to
/// its files afterwards, `read` gives those bytes or fails. Copies are cheap, and share them.
class PinnedSource {
 public:
  using Format = ModelSource::Format;

  struct Parts {
    Format format = Format::Relax;
    std::string name;  ///< For messages.
    PinnedFile file{Bytes::holding("")};
    std::map<std::string, PinnedFile> external;  ///< By the locations that the model gives them.
    std::vector<Tensor> constants;               ///< See ModelSource.
    ModelInterface interface;
    std::vector<Program> variants;        ///< All that is kept of an artifact.
    std::vector<std::string> other_cpus;  ///< Those that the artifact also has code for.
  };

  /// Both tell the format, and throw Error for what is no model. A checkpoint's path is its folder.
  static PinnedSource open(const std::string& path, const OpenOptions& options = {});
  static PinnedSource of_bytes(Bytes bytes, std::string name, std::vector<Tensor> constants = {},
                               const OpenOptions& options = {});
  explicit PinnedSource(Parts parts);

  const Parts& parts() const { return *parts_; }
  Format format() const { return parts_->format; }
  const std::string& name() const { return parts_->name; }
  const ModelInterface& interface() const { return parts_->interface; }

  /// Stands for the contents alone, so it is the same under any name, and for a file and its bytes.
  Digest digest() const;
  /// Throws an Error of code SourceGone if the bytes are. It copies the files, so a caller that
  /// compiles several variants keeps the result.
  ModelSource read() const;
  /// An ONNX model's nodes and its scalar constants. No weight is read.
  onnx::ModelProto outline() const;
  /// Of a checkpoint or a GGUF file: how it asks for tokens to be chosen, and the limits of its
  /// texts, as a JSON object with transformers' names. No weight is read.
  std::string generation_settings() const;

  /// Writes an ONNX model as it was read. Its external data goes beside it, in files whose names
  /// start with `data_name`.
  void write_onnx(const std::string& path, const std::string& data_name) const;

 private:
  /// Of the constants, which PyTorch lends and could change.
  uint64_t checksum_of_constants() const;

  std::shared_ptr<const Parts> parts_;
  uint64_t constants_checksum_;
};

/// Reads a source when it is first needed, which with a warm cache is never.
class Reading {
 public:
  explicit Reading(const PinnedSource& source, OnnxFeed feed = {})
      : source_(source), feed_(std::move(feed)) {}

  const OnnxFeed& feed() const { return feed_; }
  const ModelSource& get();

 private:
  const PinnedSource& source_;
  OnnxFeed feed_;
  std::optional<ModelSource> read_;
};

}  // namespace insitu
