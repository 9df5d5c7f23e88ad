"""Screening of a batch. An input that fails gets a row with the reason, and the others continue."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cytograde.core.classes import ClassSchema
from cytograde.io.run_directory import RunDirectory
from cytograde.reporting.thumbnails import ThumbnailOptions
from cytograde.runtime.progress import ProgressCallback, ProgressFactory, ignore_progress
from cytograde.runtime.threads import limit_library_threads
from cytograde.screening.cases import CaseAggregator, assign_cases
from cytograde.screening.inputs import InputList, find_adjacent_masks, list_inputs, open_inputs
from cytograde.screening.merging import ImageResult, merge_tiles
from cytograde.screening.options import ScreeningOptions
from cytograde.screening.output_names import CASES_NAME, IMAGES_NAME, REPORT_NAME, OutputNames
from cytograde.screening.pixel_sizes import resolve_pixel_sizes
from cytograde.screening.planning import InputPlan, plan_input
from cytograde.screening.publishing import describe_settings, publish_results
from cytograde.screening.review_builder import ReviewBuilder
from cytograde.screening.scheduler import TileScheduler
from cytograde.screening.settings import InferenceSettings
from cytograde.screening.tile_store import TileStore, open_tile_store
from cytograde.screening.writers import open_result_writer, write_rows

ImageConsumer = Callable[[ImageResult], None]


@dataclass
class BatchResult:
    schema: ClassSchema
    images: list[dict[str, Any]] = field(default_factory=list)  # the rows of images.csv
    cases: list[dict[str, Any]] = field(default_factory=list)  # the rows of cases.csv
    fingerprints: dict[str, str] = field(default_factory=dict)  # by image name


def _merge_images(
    plans: Sequence[InputPlan],
    store: TileStore,
    schema: ClassSchema,
    options: ScreeningOptions,
    review: ReviewBuilder,
    consumers: Sequence[ImageConsumer],
    progress: ProgressCallback | None,
) -> BatchResult:
    """Merge one image at a time, so that memory does not grow with the number of slides."""
    result, cases = BatchResult(schema), CaseAggregator(schema, options.preparation)
    for plan in plans:
        has_confirmed_abnormal = review.has_confirmed_abnormal(plan.name)
        image = merge_tiles(plan, store, schema, options, has_confirmed_abnormal)
        result.images.append(image.row)
        result.fingerprints[plan.name] = image.fingerprint
        if options.group_by:
            cases.add_image(image, has_confirmed_abnormal)
        for consume_image in consumers:
            consume_image(image)
        if progress:
            progress(len(result.images), len(plans))
    result.cases = cases.create_rows()
    return result


def run_batch(
    sources: InputList | Sequence[Path],
    out: Path | None,
    options: ScreeningOptions,
    progress_factory: ProgressFactory = ignore_progress,
    consumers: Sequence[ImageConsumer] = (),
) -> BatchResult:
    """Screen the inputs, and write the results to `out`. `consumers` receive each image in turn."""
    listing = sources if isinstance(sources, InputList) else list_inputs(sources)
    settings, inputs = InferenceSettings.from_options(options), listing.inputs
    bundle = settings.bundle
    if settings.uses_given_masks:
        inputs = list(find_adjacent_masks(inputs))
    if options.group_by:
        inputs = assign_cases(inputs, options.group_by)
    names = OutputNames.from_image_names([item.name for item in inputs])
    file_names = names.list_files(options.labels, bool(options.group_by))
    directory = RunDirectory(out, "screen", file_names) if out else None
    thumbnail_options = ThumbnailOptions.from_image_count(len(inputs), bool(directory))
    with (
        open_tile_store(directory.work_directory if directory else None) as store,
        limit_library_threads(),
    ):
        inputs = resolve_pixel_sizes(
            open_inputs(inputs), options, settings, store, progress_factory
        )
        plans = [plan_input(i, settings, thumbnail_options, options.tile_size) for i in inputs]
        review = ReviewBuilder(bundle, store, plans, out, options.corrections, options.preparation)
        store.delete_failed_tiles()
        scheduler = TileScheduler(store, settings, thumbnail_options, progress_factory("Screening"))
        scheduler.run_tasks(plans, options.jobs, options.scheduler)
        with ExitStack() as stack:
            if directory:
                writer = open_result_writer(directory, names, bundle.schema, options.labels)
                consumers = [*consumers, stack.enter_context(writer).write_image, review.add_image]
            progress = progress_factory("Writing")
            result = _merge_images(
                plans, store, bundle.schema, options, review, consumers, progress
            )
        if not directory:
            return result
        write_rows(directory.stage_file(IMAGES_NAME), result.images)
        if result.cases:
            write_rows(directory.stage_file(CASES_NAME), result.cases)
        page = review.render_page(settings.model_file.name, result.cases)
        directory.stage_file(REPORT_NAME).write_bytes(page)
        record = describe_settings(settings, options) | {
            "inputs": {item.name: str(item.file) for item in inputs if item.file},
            "fingerprints": result.fingerprints,
            "outline_files": names.list_renamed_outlines(),
            "outline_orientations": {
                plan.name: plan.scan.header.orientation
                for plan in plans
                if plan.scan and plan.scan.header.orientation != 1
            },
            "masks_passed_over": listing.mask_names,
            "skipped_file_count": len(listing.skipped_names),
            "review": review.describe_run(),
        }
        publish_results(directory, record, result.images)
        review.finish()
        # A mistyped command that grades nothing must not discard the tiles of the previous run.
        if any(row["status"] == "ok" for row in result.images):
            store.delete_other_keys({plan.key for plan in plans})
    return result
