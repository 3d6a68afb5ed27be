import pytest

import mdh_assets as mdh
from mdh_assets.examples import DATA, training_text
from mdh_tests.fixtures.postgres import execute

URL = f"sqlite:///{training_text.SAMPLE}"
ALL = "SELECT * FROM texts"


@pytest.fixture(autouse=True)
def sample(tmp_path):
    training_text.write_sample(tmp_path)


def add(url, *rows):
    named = [dict(zip(("id", "text", "label", "at"), row, strict=True)) for row in rows]
    execute(url, "INSERT INTO texts VALUES (:id, :text, :label, :at)", named)


def test_the_shipped_sample_is_the_generated_one_and_is_left_untouched(hub):
    shipped = DATA / training_text.SAMPLE
    before = shipped.read_bytes()
    version = training_text.pipeline().run()
    assert shipped.read_bytes() == before
    assert training_text.pipeline(URL).run() == version


def test_texts_are_tidied_counted_and_accounted_for(hub):
    training_text.pipeline(URL).run()
    texts = hub.read("training_text")
    assert [step.dropped for step in hub.attempts("training_text")[0].counts.steps] == [0, 20, 20, 20, 0]
    assert len(texts) == texts["text"].nunique() == 540
    assert texts["text"].tolist() == [text.strip().lower() for text in texts["text"]]
    assert texts["text_length"].tolist() == [len(text) for text in texts["text"]]
    assert texts["word_count"].tolist() == [len(text.split()) for text in texts["text"]]


def test_a_later_run_reads_only_new_rows_and_dedupes_against_the_old(hub):
    pipeline = training_text.pipeline(URL)
    pipeline.run()
    [(_, known, label, _)] = execute(URL, f"{ALL} WHERE id = 1")
    [(_, unlabelled, _, _)] = execute(URL, f"{ALL} WHERE id = 10")
    last = execute(URL, f"{ALL} WHERE id = 600")[0].created_at
    texts = [known.upper(), unlabelled, " ten chars! ", "Eleven long", None]
    add(URL, *((601 + position, text, label, last) for position, text in enumerate(texts)))
    assert pipeline.run().label == "0.2"
    assert hub.attempts("training_text")[0].origins[0].rows == 5
    assert hub.read("training_text")["id"].tolist()[540:] == [602, 604]


@pytest.mark.parametrize(
    ("change", "check"),
    [
        ("DELETE FROM texts WHERE id > 100", "min_rows"),
        ("DELETE FROM texts", "min_rows"),
        ("UPDATE texts SET label = NULL", "min_rows"),
        ("UPDATE texts SET label = ' ' WHERE id > 300", "max_dropped"),
        ("UPDATE texts SET label = 'rare' WHERE id < 9", "min_class_share_label"),
        ("UPDATE texts SET label = 'same'", "label_count"),
        ("UPDATE texts SET label = id % 101", "label_count"),
        ("UPDATE texts SET text = 'Unsubscribe' WHERE id = 1", "max_rejected"),
        ("UPDATE texts SET text = replace(hex(zeroblob(5001)), '00', 'a ') WHERE id = 1", "max_rejected"),
    ],
)
def test_data_unfit_for_training_is_refused(change, check):
    execute(URL, change)
    with pytest.raises(mdh.Rejected) as refused:
        training_text.pipeline(URL).run()
    assert check in [result.name for result in refused.value.checks if not result.passed]


def test_postgres_gives_the_same_dataset_as_sqlite(postgres_url):
    execute(postgres_url, "CREATE TABLE texts (id integer, text text, label varchar(20), created_at timestamptz)")
    add(postgres_url, *((*row[:3], f"{row.created_at}Z") for row in execute(URL, ALL)))
    assert training_text.pipeline(postgres_url).run().digest == training_text.pipeline(URL).run().digest
