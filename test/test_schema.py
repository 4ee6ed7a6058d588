import pytest

from bnn_perception.errors import ConfigError
from bnn_perception.schema import DataPath, DataPaths, Positive, Schema, read_yaml

CLEAN = "name: día\nrates:\n  front: 0.5\n  rear: 0.5\n"


class Config(Schema):
    name: str
    rates: dict[str, Positive]
    mask: DataPath | None = None
    drives: DataPaths | None = None


def read(folder, text, encoding="utf-8"):
    (folder / "config.yaml").write_bytes(text.encode(encoding))
    return read_yaml(folder / "config.yaml", Config, {"data": folder})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (f"%YAML 1.1\n---\n{CLEAN}...\n", "utf-8"),
        ('{"name": "día", "rates": {"front": 5e-1, "rear": 0.5}}', "utf-8"),
        ("name: &a día\nrates:\n  <<: {front: &a 0.5}\n  rear: *a", "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == Config(name="día", rates={"front": 0.5, "rear": 0.5})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (CLEAN.replace("rates", "rtes"), "rtes: unknown key"),
        (CLEAN.replace("0.5", "yes"), r"rates\.front: .*number"),
        (CLEAN.replace("  ", "\t"), "line 3: .*spaces, not tabs"),
        (CLEAN.replace(": ", ":\xa0", 1), "no-break space"),
        (CLEAN.replace("rear", "front"), 'line 4: .*duplicate key "front"'),
        (CLEAN + 'mask: "C:\\masks\\bonnet.png"', "line 5: .*single quotes"),
        (CLEAN.replace("día", '"día'), "quoted scalar from line 1"),
        (CLEAN + "---\n" + CLEAN, "line 5: .*another document"),
        (CLEAN.replace("día", "2024-13-01"), "month must be"),
        (CLEAN.replace("día", "!!python/name:os.getcwd"), "line 1: .*tag"),
        ("%YAML 1.3\n---\n" + CLEAN, "version"),
        ("- " * 2000, "nested too deeply"),
        ("name: &a [*a]", "once its aliases are expanded"),
        (CLEAN + "mask: ~nobody-at-all/mask.png", "mask: .*does not exist"),
        (CLEAN + "drives: " + "x" * 300, "drives: nothing matches"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=rf"config\.yaml.*{cause}"):
        read(tmp_path, text)


def test_another_encoding_is_refused_by_name(tmp_path):
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        read(tmp_path, CLEAN, "cp1252")
