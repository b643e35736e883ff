"""Names on Hugging Face: which files are fetched. The hub here is a stand-in on disk."""

import fnmatch
import sys
from pathlib import Path

import huggingface_hub
import pytest

import insitu
from insitu._chat import locate

SETTINGS = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
CLUTTER = [
    "README.md",
    "modeling.py",
    "pytorch_model.bin",
    "consolidated.safetensors",
    "original/model.safetensors",
]
SHARDS = [
    "model.safetensors.index.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
]
PARTS = ["BF16/m-BF16-00001-of-00002.gguf", "BF16/m-BF16-00002-of-00002.gguf"]
GGUFS = ["config.json", "mmproj-F16.gguf", "m-F16.gguf", "m-q4_k_m.gguf", "m-Q8_0.gguf", *PARTS]


class Hub:
    def __init__(self, folder, monkeypatch):
        self.folder, self.files, self.is_reachable = folder, [], True
        monkeypatch.setattr(huggingface_hub, "list_repo_files", self.list_files)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", self.download)
        self.config = folder.with_name("config.json")
        self.config.write_text("{}")
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, revision: self.config)

    def list_files(self, repository, revision):
        self.asked = repository, revision
        if not self.is_reachable:
            raise ConnectionError("no route")
        return self.files

    def download(self, repository, revision, allow_patterns, local_files_only):
        assert local_files_only != self.is_reachable
        if local_files_only and not self.folder.exists():
            raise FileNotFoundError
        for file in [] if local_files_only else self.files:
            if any(fnmatch.fnmatch(file, pattern) for pattern in allow_patterns):
                (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / file).touch()
        return str(self.folder)

    def fetched(self):
        return {str(p.relative_to(self.folder)) for p in self.folder.rglob("*") if p.is_file()}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    return Hub(tmp_path / "snapshot", monkeypatch)


@pytest.mark.parametrize(
    ("weights", "others"),
    [
        (["model.safetensors"], ["onnx/model.onnx", "m-Q8_0.gguf"]),
        (SHARDS, []),
        (["onnx/model.onnx", "onnx/model.onnx_data"], ["onnx/model_q4.onnx"]),
    ],
)
def test_a_folder_gets_its_settings_and_one_form_of_its_weights(hub, weights, others):
    hub.files = SETTINGS + CLUTTER + others + weights
    assert locate("owner/name@v1.0") == hub.folder and hub.asked == ("owner/name", "v1.0")
    assert hub.fetched() == {*SETTINGS, *weights}


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        ("", ["m-q4_k_m.gguf"]),
        (":q8_0", ["m-Q8_0.gguf"]),
        (":F16", ["m-F16.gguf"]),
        (":BF16", PARTS),
    ],
)
def test_a_tag_chooses_one_gguf_file(hub, tag, files):
    hub.files = GGUFS
    assert locate(f"owner/name{tag}") == hub.folder / files[0]
    assert hub.fetched() == set(files)


def test_what_was_fetched_is_found_with_no_network(hub):
    hub.files, hub.is_reachable = GGUFS, False
    with pytest.raises(insitu.Error, match="owner/name does not exist on this machine.*no route"):
        locate("owner/name")
    hub.is_reachable = True
    path = locate("owner/name:Q8_0")
    hub.is_reachable = False
    assert locate("owner/name:Q8_0") == path


def test_a_repository_without_the_file_says_what_it_has(hub):
    hub.files = GGUFS
    with pytest.raises(insitu.Error, match="It has .*m-Q8_0"):
        locate("owner/name:Q6_K")
    hub.files = SETTINGS + CLUTTER
    with pytest.raises(insitu.Error, match="no safetensors, GGUF or ONNX model"):
        locate("owner/name")
    assert not hub.folder.exists()


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.files = SETTINGS + SHARDS
    hub.config.write_text('{"model_type": "mamba"}')
    with pytest.raises(insitu.Error, match="owner/name.*mamba.*ONNX"):
        locate("owner/name")
    assert not hub.folder.exists()


def test_a_path_is_never_sent_to_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("owner/name").mkdir(parents=True)
    for path in ["owner/name", "./a/b", "/a/b", "a/b/c", "a", "models/m.gguf", Path("a/b")]:
        assert locate(path) == Path(path)
    assert not hasattr(hub, "asked")


def test_without_the_extra_a_name_says_how_to_get_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "insitu._chat.hub", raising=False)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(insitu.Error, match=r"needs the package huggingface_hub.*\[serve\]"):
        insitu.Generator("owner/name")
