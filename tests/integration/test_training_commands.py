"""`train` and `evaluate`: where they find images, what they reuse, and what they refuse."""

import json
from dataclasses import replace

import pytest

from harness.colours import caption_of, coloured, labelled, train_and_test, write_csv
from harness.rig import outside_variables, run_pixmill
from pixmill.cli import models
from pixmill.results.records import Caption
from pixmill.storage.concurrency import run
from pixmill.training.examples import captioned_records, find_examples
from pixmill_models.checkpoints import BACKBONES, pin
from pixmill_models.inputs import Context, Extractor, prepare
from pixmill_models.labels import read_labels
from pixmill_models.runtime.errors import ModelError


@pytest.mark.full
def test_stored_vectors_are_reused_for_keys_and_for_files_that_were_uploaded(
    fleet, proxy, tmp_path, small_backbone, monkeypatch
):
    images = labelled(tmp_path / "photos", range(6))
    fleet.dispatcher()
    fleet.worker()
    fleet.json("upload", tmp_path / "photos")
    fleet.wait_for_counts(done=6)
    names = [
        "0.png",
        str(tmp_path / "photos/1.png"),
        "photos/2.png",
        f"s3://{fleet.images}/photos/3.png",
    ]
    named = [replace(image, name=name) for image, name in zip(images, names, strict=False)]
    file = read_labels(write_csv(tmp_path / "photos/labels.csv", named), "labels")
    app = fleet.open_app(AWS_ENDPOINT_URL=proxy.url)
    name = pin(str(small_backbone), BACKBONES).name
    monkeypatch.setenv("PIXMILL_CACHE", str(tmp_path / "cache"))

    found = find_examples(app, file, Context())
    never_loaded = Extractor(name=name, load=lambda: pytest.fail("a vector was made again"))
    prepared = list(prepare(found, never_loaded, Context()))

    stored = [fleet.record(f"photos/{number}.png")["source"]["sha256"] for number in range(4)]
    assert [one.sha256 for one in prepared] == stored
    gets = [one.path for one in proxy.requests if one.method == "GET"]
    assert not [path for path in gets if path.startswith(f"/{fleet.images}/")]


def test_the_record_of_older_bytes_is_not_trusted(fleet, tmp_path):
    fleet.dispatcher()
    worker = fleet.worker()
    fleet.put("a.png", coloured(1)[0])
    fleet.wait_for_counts(done=1)
    worker.kill()
    (labels := tmp_path / "labels.csv").write_text("image,labels\na.png,red\nb.png,red\n")
    file, context = read_labels(labels, "labels"), Context(skip_missing=True)
    assert find_examples(fleet.app, file, context)[0].source.known()

    fleet.put("a.png", coloured(2)[0])

    assert find_examples(fleet.app, file, context)[0].source.known() is None
    with pytest.raises(
        ModelError, match=r"1 of 2 images cannot be used: b.png \(no such file or key"
    ):
        find_examples(fleet.app, file, Context())


@pytest.mark.full
def test_cnn_lstm_learns_from_the_records_but_never_from_lstm_captions(fleet):
    fleet.dispatcher()
    fleet.worker()
    for seed in range(40):
        fleet.put(f"flags/{seed}.png", coloured(seed)[0])
    fleet.put("other.png", coloured(99)[0])
    fleet.wait_for_counts(done=41)
    for key in fleet.listing(fleet.images):
        seed = 99 if key == "other.png" else int(key[6:-4])
        for model, text in (
            ("teacher", caption_of(coloured(seed)[1])),
            ("cnn-lstm:old@1", "Wrong."),
        ):
            over, parts = fleet.app.records.read(key), {"caption": Caption(model=model, text=text)}
            run(
                fleet.app.records.write(
                    over.record.source, "caption", parts, over=over, still_ours=bool
                )
            )
    assert len(captioned_records(fleet.app, "", most=7, seed=0, context=Context())) == 7

    options = ["--from-records", "--prefix", "flags/", "--epochs", 3]
    card = fleet.json("train", "cnn-lstm", "--name", "student", *options)

    assert card["data"]["images"] == 40
    assert "wrong" not in card["labels"]
    assert card["scores"]["bleu_4"] > 0.75


@pytest.mark.full
def test_what_is_wrong_with_the_labels_is_named_before_training(fleet, tmp_path):
    images = labelled(tmp_path / "data", range(30))
    (tmp_path / "data/broken.png").write_bytes(b"not a picture")
    rows = [f"{one.name},{'|'.join(one.labels)},Ann" for one in images[1:]]
    rows += ["0.png,rare,Ann", "gone.png,red,Ann", "broken.png,red,Ann"]
    (labels := tmp_path / "data/labels.csv").write_text("\n".join(["image,labels,by", *rows]))
    command = ["train", "tagger", labels, "--name", "mine", "--epochs", 2]

    stopped = fleet.cli(*command)
    assert stopped.returncode == 1
    assert "gone.png (no such file or key). --skip-missing" in stopped.stderr
    assert fleet.listing(fleet.results, "models/") == {}

    went_on = fleet.cli(*command, "--skip-missing", "--json")
    for named in ("'by'", "gone.png", "broken.png", "rare (1)"):
        assert named in went_on.stderr
    assert json.loads(went_on.stdout)["data"]["images"] == 30

    again = fleet.cli(*command, "--skip-missing")
    assert (again.returncode, "--overwrite" in again.stderr) == (1, True)
    own = fleet.cli("evaluate", "tags", labels, "--model", "mine", "--skip-missing")
    assert "30 of these 30 images were in the model's training data" in own.stderr
    assert "Worst labels:" in own.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train svm LABELS --name a", "There is no method 'svm'"),
        ("train tagger --name a", "Give LABELS"),
        ("train tagger LABELS --name a/b", "cannot be a model's name"),
        ("train tagger LABELS --name default", "names a default model"),
        ("train tagger LABELS --name a --size 64", "--size is not an option of tagger"),
        ("train tagger LABELS --name a --epochs 0", "Bad --epochs"),
        ("train tagger LABELS --name a", "needs 10 different images or more, not 3"),
        ("evaluate tags LABELS --model nothing", "There is no model 'nothing'"),
        ("evaluate tags LABELS --model default-captioner", "is no tagger"),
        ("evaluate tags LABELS --report LABELS", "holds something other than a report"),
        ("models use nothing", "There is no model 'nothing'"),
    ],
)
@pytest.mark.full
def test_a_mistake_gets_one_clear_line(fleet, tmp_path, arguments, message):
    labels = write_csv(tmp_path / "data.csv", labelled(tmp_path, range(3)))
    result = fleet.cli(*(labels if word == "LABELS" else word for word in arguments.split()))
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]


def test_a_default_model_is_scored_with_no_servers_and_its_report_keeps_text_as_text(
    tmp_path, small_backbone
):
    _, test = train_and_test(tmp_path / "data", size=0, most=1)
    test.write_text(test.read_text().replace("red", "<script>red"))
    settings = {"PIXMILL_HOME": str(tmp_path / "home"), "PIXMILL_BACKBONE": str(small_backbone)}
    variables = outside_variables() | settings

    tags = run_pixmill(
        variables, "evaluate", "tags", test, "--report", tmp_path / "r.html", "--json"
    )
    retrieval = run_pixmill(variables, "evaluate", "retrieval", test, "--json")

    assert {"precision", "recall", "f1", "cmd"} <= json.loads(tags.stdout).keys()
    page = (tmp_path / "r.html").read_text()
    assert "data:image/jpeg;base64," in page
    assert "&lt;script&gt;red" in page
    assert "<script>" not in page
    # Even a random network tells plain colours apart.
    assert json.loads(retrieval.stdout)["map"] > 0.9


def test_of_two_switches_at_once_the_last_says_what_it_replaced(fleet, monkeypatch, capsys):
    app = fleet.app
    app.configure(lambda config: config.with_models(captions=True))
    configure = app.configure

    def configure_after_another(edit):
        """The other command ends after this one has read the config, and before it writes."""
        fleet.json("models", "use", "default", "--no-captions")
        return configure(edit)

    monkeypatch.setattr(app, "configure", configure_after_another)
    monkeypatch.setattr(models, "open_app", lambda: app)

    models.use("default", captions=True)

    assert app.stored_config().models.captions
    assert capsys.readouterr().out.startswith("Captions are now on.")
