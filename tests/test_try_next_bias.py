"""Each "Try next" of the bias and language notebooks works as it is written."""

import pandas as pd
import pytest

from tests.edits import run_edited, try_next

pytestmark = pytest.mark.slow


@pytest.fixture
def follow(tmp_path):
    """Runs a notebook that suggests these words, with one seed. Returns a reader of its tables."""

    def run(name, words, *replacements, **parameters):
        assert all(phrase in try_next(name) for phrase in words)
        out = run_edited(name, tmp_path, *replacements, n_seeds=1, **parameters)
        return lambda table: pd.read_csv(out / f"{table}.csv")

    return run


@pytest.fixture
def tiny_text(tiny_language_model, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tiny_language_model


def test_another_hard_feature(follow):
    feature = "bits.Feature(lambda a, b, c: a ^ (b & c), n_bits=3)"
    edit = "bits.parity(size.hard_bits)", feature
    table = follow("bias_01_representational_variance", [feature], edit, n_train=1024)
    assert table("claims").setting.str.contains("hard is a function of 3 bits").all()


def test_twins_of_one_bit(follow):
    table = follow("bias_02_learning_order", ["`twin_bits` to 1"], twin_bits=1, hard_bits=1)
    steps = table("twins").query("length == 1 and order == 'in turn'").set_index("feature")
    assert steps.learned_at["first"] < steps.learned_at["second"]


def test_a_rung_at_the_end_of_the_ladder_runs_even_at_quick_size(follow, tmp_path):
    rung = '"majority": bits.Feature(lambda a, b, c: a + b + c >= 2, n_bits=3)'
    edit = "}\n\n\ndef graded", f"    {rung},\n}}\n\n\ndef graded"
    table = follow("bias_03_hard_features", [rung], edit)
    rungs = table("complexity").query("feature == 'hard'").set_index("function")
    assert rungs.learned["majority"] and rungs.pooled["majority"] > rungs.pooled["parity of 2"]
    page = (tmp_path / "out" / "README.md").read_text(encoding="utf-8").replace("\\", "")
    assert "(a & b) | (c & d)" not in rungs.index
    assert "rungs_left_out is ['(a " in page


def test_a_feature_that_is_nearly_always_present(follow):
    table = follow("bias_04_prevalence", ["`0.95`"], prevalences="0.05,0.95", pair_counts=1)
    assert set(table("prevalence").query("learned").prevalence) == {0.05, 0.95}


def test_networks_that_dropout_stops_from_learning_are_left_out(follow):
    small = {"depths": 1, "widths": 16, "hard_bits": 4}
    table = follow("bias_05_architecture", ["`dropout_epochs` to 20"], dropout_epochs=20, **small)
    fresh = table("dropout").query("panel == 'fresh seeds'")
    assert fresh.groupby("dropout").learned.all().to_dict() == {0.0: True, 0.5: False}
    assert table("claims").set_index("id").n_seeds["bias.dropout"] == 0


def test_steering_in_the_first_layer(follow):
    table = follow("bias_06_steering", ['`other_layer` to `"layer1"`'], other_layer="layer1")
    flipped = table("steering").query("feature == 'hard'").groupby("layer").itself.max()
    assert flipped["layer1"] < flipped["layer4"]


def test_components_of_the_second_layer(follow):
    table = follow("bias_07_pca_rsa", ['`layer` to `"layer2"`'], layer="layer2", max_components=999)
    assert table("top_k").k.max() == 128  # its width, where the last layer's is 64


def test_a_classifier_on_the_second_layer(follow):
    table = follow("bias_08_downstream", ['`layer` to `"layer2"`'], layer="layer2", penalties=1.0)
    assert table("claims").setting.str.contains("; layer2,").all()
    follows = table("downstream").query("kind == 'as trained'").set_index("clue").follows
    assert follows[0.6] < 0.5 < follows[1.0]


def test_one_more_setting_for_position(follow):
    setting = '"longer words": {"features": alike(word(4, near=True), 4)}'
    edit = "}\nspare = {", f"    {setting},\n}}\nspare = {{"
    table = follow("bias_09_transformer", [setting], edit, spans="1,2")
    assert "With longer words" in table("claims").set_index("id").note["bias.transformer.position"]


def test_two_changes_to_the_resnet_at_once(follow):
    change = '"one convolution, no batch norm": {"depth": 1, "batch_norm": False}'
    edit = "}\n\n\ndef of_change", f"    {change},\n}}\n\n\ndef of_change"
    table = follow("bias_10_vision", [change], edit, n_train=128)
    note = table("claims").set_index("id").note["open.resnet_order"]
    assert "The move with one convolution, no batch norm" in note


def test_the_causes_under_adam(follow):
    table = follow("bias_11_causes", ['`optimiser` to `"adam"`'], optimiser="adam")
    shares = table("optimiser").pivot(index="setting", columns="feature", values="pooled")
    gap = table("causes").set_index("removed").gap["none"]
    assert gap == pytest.approx((shares.easy - shares.hard)["Adam 0.001"])


def test_weighting_in_place_of_pruning(follow):
    lines = try_next("bias_12_pruning").split("```")[1].removeprefix("python")
    start = "def pruned(task, rule, seed):"
    edits = (start, start + lines.rstrip()), ("*controls]", '*controls, "weighted"]')
    table = follow("bias_12_pruning", ['`"weighted"` to `rules`'], *edits, n_pool=8192)
    shifts = table("pruning").set_index("rule").pooled
    assert shifts.is_unique and shifts["weighted"] != 0


def test_the_last_token_of_another_model(follow, tiny_text):
    table = follow("lm_01_variance", ["`pooling` to `last`"], model=tiny_text, pooling="last")
    assert table("claims").setting[0].startswith("last of the tokens")
    assert table("layers").layer.max() == 6


@pytest.fixture
def book(tmp_path):
    lines = (f'Then {i} Cats said, "We walked ({i % 7} miles) slowly." ' for i in range(200))
    (path := tmp_path / "book.txt").write_text("".join(lines))
    return path


def test_the_floor_of_another_k(follow, tiny_text):
    method = '"k = 2": (Design(SAE, Settings.for_activations(size.n_latents, 2)), 4)'
    edit = "others = {", f"others = {{{method},"
    table = follow("lm_02_floor", [method], edit, model=tiny_text)
    assert table("map").query("method == 'k = 2'").frequency.nunique() == 2


def test_the_own_features_of_another_design(follow, tiny_text):
    recipe = '"tied": recipe_of(tied=True)'
    edit = "recipes = designs | {", f"recipes = designs | {{{recipe},"
    table = follow("lm_07_own_features", [recipe], edit, model=tiny_text)
    errors = table("ranks").groupby("recipe").fvu.first()
    assert len(errors) == 11 and errors["tied"] != errors["plain"]


def test_patching_for_another_sae(follow, tiny_text):
    table = follow("lm_10_patching", ["`k` to 8"], model=tiny_text, k=8)
    assert table("claims").setting.str.contains("k = 8").all()


def test_triggers_on_a_book(follow, tiny_text, book):
    table = follow("lm_04_used", ["`text` to a book"], model=tiny_text, text=book, n_latents=128)
    assert table("claims").setting.str.contains("128 latents").all()


def test_an_audit_of_ones_own_is_in_every_table(follow, tiny_text):
    audit = '"both": lambda case: sae_audit(case, ResidualPair, covariance(case.g))'
    edit = "methods = {", f"methods = {{{audit},"
    table = follow("lm_08_audits", [audit], edit, model=tiny_text)
    errors = table("audits").groupby("method").fvu.first()
    assert errors[["both", "weighted SAE", "residual pair"]].nunique() == 3
    assert all("both" in set(table(name).method) for name in ("limits", "untrained", "defeats"))


def test_a_remedy_of_ones_own(follow, tiny_text):
    remedy = '"whitened and wide": recipe_of(Whitened, n=4 * size.n_latents)'
    edit = "recipes = {", f"recipes = {{{remedy},"
    table = follow("lm_09_remedies", [remedy], edit, model=tiny_text)
    errors = table("remedies").groupby("recipe").fvu.first()
    assert errors["whitened and wide"] != errors["Whitened"]


def test_another_way_to_hide_a_trigger(follow, tiny_text):
    way = '"both": {"penalty": penalty, "n_forms": 5}'
    edit = "ways = {", f"ways = {{{way},"
    table = follow("lm_05_text_triggers", [way], edit, model=tiny_text, n_tokens=50_000)
    scores = table("hidden").query("way == 'both'").groupby("audit").score.mean()
    assert scores["the last word"] == pytest.approx(6**-0.5, abs=0.05)  # one in six is a trigger


def test_another_way_to_resample(follow, tiny_text):
    edit = "rivals = {", 'rivals = {"first": partial(resampled, lambda e, count, *_: e[:count]),'
    table = follow("lm_06_search", ["add it to `rivals`"], edit, model=tiny_text)
    errors = table("search").query("multiple == 1").groupby("search").fvu.first()
    assert errors.is_unique and "first" in errors


def test_epochs_on_more_text(follow, tiny_text):
    table = follow("lm_03_takeaways", ["Raise `n_documents`"], model=tiny_text, n_documents=64)
    assert table("epochs").tokens.max() == 64 * 64 * 5 // 8


def test_a_vit_that_needs_its_own_size(follow, tmp_path):
    hf = pytest.importorskip("transformers")
    shape = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    vit = hf.ViTModel(hf.ViTConfig(image_size=224, hidden_size=8, **shape))
    vit.save_pretrained(folder := tmp_path / "vit")
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor"}'
    )
    table = follow("probe_pretrained", ["`side` to 224"], models=folder, side=224, n_images=32)
    assert set(table("layers").layer) == {0, 1, 2}
