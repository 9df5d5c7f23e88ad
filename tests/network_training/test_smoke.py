"""Two optimizer steps per stage, then export and load. They skip without `.[train]`."""

from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("timm")

from cytograde import load_model  # noqa: E402
from cytograde.core.image import Image  # noqa: E402
from cytograde.inference.analysis import AnalysisOptions, analyze_image  # noqa: E402
from cytograde.models.model_file import encode_model  # noqa: E402
from network_training import export, labels, networks, train, validation  # noqa: E402
from network_training.archive import Archive, decode_image  # noqa: E402
from network_training.dataset import Dataset, load_atlas  # noqa: E402
from network_training.labels import Annotation  # noqa: E402
from network_training.prepare import build_archive  # noqa: E402
from network_training.quality import train_quality_network  # noqa: E402
from network_training.quantization import export_network  # noqa: E402
from network_training.scale import train_scale_network  # noqa: E402
from network_training.sources import generate_synthetic_fields  # noqa: E402


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Three groups of synthetic fields with each kind of annotation, and one foreign image."""
    torch.set_num_threads(1)
    items = []
    for group, field in enumerate(generate_synthetic_fields(3)):
        marked = replace(field, source="cric", group=str(group))
        benign = replace(marked, source="mendeley", annotation=Annotation.BENIGN, marks=[])
        items += [marked, benign, replace(benign, annotation=Annotation.BAG, label=labels.HSIL)]
    items.append(replace(benign, source="tissue", group="", annotation=Annotation.FOREIGN))
    path = tmp_path_factory.mktemp("runs") / "archive.zip"
    build_archive(items).save(path)
    return Archive.load(path)


def test_groups_are_not_split_across_folds(archive):
    assert (archive.images.groupby(["source", "group"]).fold.nunique() == 1).all()
    assert set(archive.images.fold) == {-1, 0, 1, 2}


def test_joined_splits_exclude_the_images_of_both(archive):
    expected = (archive.images.fold != 0) & (archive.images.source != "mendeley")
    assert archive.select_training_images("fold-0+without-mendeley").tolist() == expected.tolist()


def test_unseen_lab_is_used_for_neither_weights_nor_thresholds(archive):
    split = "fold-0+without-mendeley"
    is_used = archive.select_training_images(split) | archive.select_validation_images(split)
    assert set(archive.images.source[archive.select_unseen_labs(split)]) == {"mendeley"}
    assert set(archive.images.source[is_used]) == {"cric", "tissue"}


def test_atlas_returns_each_images_own_pixels(archive):
    atlas, steps = load_atlas(archive, "cpu"), torch.arange(40) + 0.5
    grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=2)
    for index, file in enumerate(archive.image_files):
        sampled = atlas.sample(torch.tensor([index]), grid[None])[0].permute(1, 2, 0) * 255
        np.testing.assert_allclose(sampled, decode_image(file)[:40, :40], atol=0.1)


def test_quantized_graph_agrees_with_its_network(archive):
    torch.manual_seed(0)
    network, pixels = networks.Detector().eval(), validation.get_normalized_image(archive, 0).pixels
    network.train()(torch.rand(2, 3, 64, 64))  # gives each batch norm its own statistics
    network.eval()
    samples = np.stack([pixels[:128, :128], pixels[-128:, -128:]])
    expected = network(torch.from_numpy(samples[..., :3]).permute(0, 3, 1, 2) / 255).detach()
    actual = export_network(network, samples, any_size=True)(samples)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.98


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # most validation metrics have no source here
def test_trained_networks_export_and_load(archive, tmp_path, monkeypatch, field):
    directory = tmp_path / "fold-0"
    # An untrained detector outputs about 0.02 everywhere, and the real teacher is slow.
    monkeypatch.setattr(export, "_MIN_DETECTION_SCORE", 0.01)
    monkeypatch.setattr(networks, "create_teacher", lambda _: networks.create_prefilter())
    schedules = train.create_schedules("gpu", directory, step_scale=0)
    schedules = {stage: replace(item, batch_size=4) for stage, item in schedules.items()}
    dataset = Dataset(
        archive, load_atlas(archive, "cpu"), archive.select_training_images("fold-0"), "cpu"
    )
    train.train_networks(train.Run(dataset, directory, schedules, backbone_directory=""))
    train_quality_network(archive, "fold-0", directory, 2, "cpu")
    scale_network = networks.ScaleNetwork()
    schedule = replace(schedules["detector"], checkpoint=directory / "scale.checkpoint")
    train_scale_network(scale_network, dataset, schedule)
    networks.save_weights(scale_network, directory / "scale.safetensors")
    bundle = export.export_networks(archive, directory, sample_count=16)
    predictions = validation.predict_held_out_images(bundle, archive, archive.images.index == 0)
    np.savez(directory / validation.HELD_OUT_FILE, **predictions)
    bundle = export.calibrate_bundle(bundle, validation.load_validation_set(archive, [directory]))
    (tmp_path / "new.model").write_bytes(encode_model(bundle, include_all_networks=True))
    loaded = load_model(tmp_path / "new.model")
    options = AnalysisOptions(quality_control=False)
    analysis = analyze_image(Image(field[0], 0.25), loaded, options, cells=field[1])
    assert loaded.schema.names == labels.CLASS_NAMES
    assert loaded.segmenter.network != load_model().segmenter.network
    assert loaded.scale_network != load_model().scale_network
    assert analysis.predictions.embeddings.shape == (len(field[1]), networks.EMBEDDING_SIZE)
    np.testing.assert_allclose(analysis.predictions.class_probabilities.sum(axis=1), 1)
