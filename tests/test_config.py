import pickle
from pathlib import Path

import pytest

import lightning_evalkit as ek
from lightning_evalkit.config.schema import Options

CLEAN = "classes: [no, yes]\npos_label: no\nscore_label: yes\nthreshold: 0.001\ninput_type: logits\n"
SAVED_AS = {
    "bom.yaml": "\ufeff" + CLEAN,
    "crlf.YML": CLEAN.replace("\n", "\r\n"),
    "case.yaml": "Classes: [no, yes]\nPOS_LABEL: No\nScore_Label: YES\nThreshold: 0.001\nInput_Type: Logits\n",
    "exponent.yaml": CLEAN.replace("0.001", "1e-3"),
    "quoted.yaml": CLEAN.replace("0.001", '"0.001"'),
    "values.yaml": CLEAN.replace("label: no", "label: 0").replace("[no, yes]", "{0: no, 1: yes}"),
    "a.toml": 'pos_label = "no"\nscore_label = 1\nthreshold = 1e-3\ninput_type = "logits"\n'
    '[classes]\n0 = "no"\n1 = "yes"',
    "a.json": '{"classes": ["no", "yes"], "pos_label": 0, "score_label": 1, "threshold": 1e-3, "input_type": "logits"}',
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_files_as_people_save_them(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED_AS[name].encode())
    result = ek.evaluate([-8.0, -6.0, -7.5, 3.0], [0, 0, 1, 1], tmp_path / name)  # the cut is the logit -6.9
    assert result.to_dict() == {"precision": 0.5, "recall": 0.5, "f1": 0.5, "auroc": 0.75}
    assert "positive class: no" in result.report()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("# nothing yet\n", "is empty"),
        ("pos_label:", "pos_label: has no value"),
        ("pos_label:0", "space after the colon"),
        ("pos_lable: 0", "pos_lable: is not an option. Did you mean 'pos_label'"),
        ("pos_label: 0\npos_label: 1", "duplicate key"),
        ("pos_label: 0\nPos_Label: 1", "given twice"),
        ("pos_label: 2", "pos_label: 2 is not one of the labels 0, 1"),
        ("pos_label: yes", "pos_label: 'yes' is not one of the labels"),
        ("classes: [cat, dog]\npos_label: dogs", "Did you mean 'dog'"),
        ("classes: ['1', '0']\npos_label: 1", "one class's label and another's name"),
        ("classes: [-1, 1]", "classes: a list names the labels"),
        ("classes: [a, a]", "name of its own"),
        ("classes: [a, b, c]", "task: multiclass"),
        ("classes: [a, b]\nnum_classes: 3", "num_classes: is 3"),
        ("task: multiclass", "num_classes: is required"),
        ("task: multi-class", "task: cannot be 'multi-class'.*'multiclass'"),
        ("task: multiclass\nnum_classes: 3\npos_label: 1", "pos_label: does not apply"),
        ("task: multiclass\nnum_classes: 3\nthreshold: 0.3", "threshold: does not apply"),
        ("task: regression\nmetrics: [f1]", "does not apply to task 'regression'"),
        ("pos_label: 0\nthreshold: 0.3", "two readings. Add `score_label: 1`"),
        ("threshold: 50", "not a probability"),
        ("threshold: 0,5", "threshold: cannot be '0,5'"),
        ("threshold: true", "threshold: cannot be True"),
        ("threshold: [0.1, 0.2]", "one per label"),
        ("threshold: {recal: 0.9}", "Did you mean 'recall'"),
        ("threshold: {recall: 95}", "from 0 to 1"),
        ("input_type: scores", "threshold: is required for precision"),
        ("input_type: labels\nthreshold: 0.3", "already labels"),
        ("metrics: [aurco]", "Did you mean 'auroc'"),
        ("metrics: [f1_macro]", "Did you mean 'f1'. Averages go in"),
        ("metrics: [roc_auc_score]", "Did you mean 'roc_auc'"),
        ("metrics: []", "metrics: cannot be"),
        ("metrics: [f1, {metric: f1, average: micro}]", "Give one of them a `name`"),
        ("metrics: [fbeta]", "needs beta"),
        ("metrics: [{metric: fbeta, beta: -1}]", "beta is -1"),
        ("metrics: [{metric: f1, beta: 2}]", "applies to fbeta"),
        ("metrics: [{metric: auroc, at: {fpr: 0.1}}]", "cannot take `at`"),
        ("average: samples", "no 'samples' average"),
        ("average_over: [0]", "average: macro"),
        ("zero_division: 0.5", "0, 1 or nan"),
        ("max_memory: lots", "max_memory: cannot be"),
        ("num_labels: 3", "Write num_classes"),
        ("validate_args: false", "always on"),
        ("thresholds: 200", "bins=N"),
        ("pos_label: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_remedy(content, message, tmp_path):
    (path := tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(ek.ConfigError, match=rf"(?s)mine\.yaml: .*{message}"):
        ek.Config(path)


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "wide.yaml").write_text(CLEAN, encoding="utf-16")
    (tmp_path / "twice.json").write_text('{"pos_label": 0, "pos_label": 1}')
    (tmp_path / "huge.yaml").write_bytes(bytes(17 << 20))
    for name, message in {
        "wide.yaml": "UTF-8",
        "twice.json": "twice",
        "huge.yaml": "larger",
        "no.yaml": "Check the path",
        "binary": "keywords",
    }.items():
        with pytest.raises(ek.ConfigError, match=message):
            ek.Config(tmp_path / name)


@pytest.mark.parametrize("path", (Path(__file__).parents[1] / "configs").glob("*.yaml"), ids=lambda path: path.name)
def test_shipped_configs_load_and_pickle(path):
    config = ek.Config(path)
    assert pickle.loads(pickle.dumps(config)).plan.settings == config.plan.settings


def test_options_override_any_kind_of_config(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "pos_label: 0\nmetrics: [Sensitivity]\nmax_memory: 1e9\nzero_division: NaN"
    )
    for config in (path, str(path), ek.Config(path), {"pos_label": 0, "metrics": ["Sensitivity"]}):
        assert ek.evaluate([0, 1, 1], [0, 0, 1], config).to_dict() == {"Sensitivity": 0.5}
        assert ek.evaluate([0, 1, 1], [0, 0, 1], config, pos_label=1).to_dict() == {"Sensitivity": 1}
    assert ek.Config(path).max_memory == 10**9
    assert ek.Config(max_memory="4GiB").max_memory == 4 << 30


def test_editors_and_help_see_every_option():
    assert Options.__annotations__.keys() == ek.Config.model_fields.keys()
    for entry_point in (ek.Config, ek.Evaluator, ek.evaluate, ek.F1Score, ek.EvalCallback):
        assert all(f"{option}: " in entry_point.__doc__ for option in ek.Config.model_fields)
