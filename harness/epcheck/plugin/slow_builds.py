"""Shortens the core suite on providers that take seconds to build even a small engine.

The selection has a case for each check, each operator type of the shipped models, and each known
defect of these providers. The other cases are reported as `not_run`. A dry driver's builds cost
nothing, so a dry target runs every case.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pytest

from epcheck import shipped
from epcheck.execution.executor import without_name
from epcheck.plugin.invocation import last_failed
from epcheck.plugin.result_id import ResultId
from epcheck.run_context import RunContext

LEFT_OUT = "engine builds are slow, so it runs only with --all-cases"
MAX_BUILDS = 80
"""The most builds that the selection may take, on `tensorrt` and `tensorrt-profiles` together."""

# A name stands for all of a case's checks, unless it names one. A target that lacks its
# counterpart in the run gets both of the first two lists.
WITH_PROFILES = (
    *("convnet", "transformer", "control_if", "control_loop", "control_scan"),
    *("fanout_to_cpu", "fanout_to_gpu", "cpu_island", "forest", "decoder_step"),
    *("dynamic_int8_encoder", "fused_encoder_fp16", "int4_decoder"),
    "engine_builds/shape_outside_the_profile_is_refused",
    "engine_caches/warm_start_builds_nothing",
    "engine_caches/warm_start_of_a_split_graph_builds_nothing",
    "preallocated_outputs/rebinding_as_shapes_change",
    "preallocated_outputs/data_dependent_shape",
    "preallocated_outputs/growing_cache",
    "preallocated_outputs/copies_of_a_static_output",
    "preallocated_outputs/wrong_buffers_for_a_dynamic_shape",
    "preallocated_outputs/output_that_is_an_input",
    "preallocated_outputs/two_elements_to_a_byte",
)
"""The cases for a target with explicit profiles, where one engine serves all of a case's shapes."""
WITHOUT_PROFILES = (
    "detector",
    # TensorRT leaves its uint8 nodes to CUDA, and would build twenty engines to check the rest.
    "memcpy of qdq_convnet",
    "engine_caches/new_weights_get_a_new_engine",
    "engine_caches/damaged_engine_is_refused_or_rebuilt",
    "engine_caches/damaged_profile_is_refused_or_rebuilt",
    "isolation_lifecycle/destroyed_sessions_leave_nothing",
    "isolation_lifecycle/compiled_models_reload[embedded]",
    "isolation_sessions/sessions_keep_their_own_options",
    "isolation_sessions/twins_keep_their_own_weights",
    "isolation_sessions/a_provider_that_takes_no_node_changes_nothing",
    "isolation_threads/two_threads_on_one_session[free]",
    "schema_sessions/results_stay_right_while_schemas_come_and_go",
    "inserted_copies/graph_on_the_device_has_no_copy",
    "inserted_copies/cpu_island_costs_one_copy_each_way",
    "inserted_copies/value_is_copied_once_for_all_its_consumers",
    "inserted_copies/input_is_copied_only_if_both_sides_read_it",
    "inserted_copies/shared_initializer_is_duplicated_not_copied",
    "inserted_copies/kernel_may_want_an_input_on_the_host",
    "inserted_copies/shape_passes_from_kernel_to_kernel_without_a_copy",
    "inserted_copies/providers_of_one_device_are_one_side",
)
"""The cases for a target without them, which builds a dynamic model only when it is run."""
FOR_OTHER_PROVIDERS = (
    *("qdq_convnet", "loop_all_gpu"),
    "engine_caches/new_shape_gets_its_own_engine",
    "isolation_threads/two_shapes_on_one_session",
)
"""More cases for a provider that has no profiles at all, such as MIGraphX, and its own defects."""


class SlowBuildSelection:
    """Decides which tests are left out. None is, if the user has asked for it in any way."""

    def __init__(
        self,
        config: pytest.Config,
        given: Mapping[str, Any],
        run_context: RunContext,
        passed_before: set[tuple[str, str]],
    ) -> None:
        """`passed_before` has the case and target of each pass in the user's baselines."""
        self._settings, self._pool = run_context.settings, run_context.target_pool
        self._passed_before = passed_before
        paths = [Path(arg.partition("::")[0]) for arg in config.getoption("file_or_dir") or ()]
        names_files = any(path.resolve().parent == shipped.CASES for path in paths)
        names_tests = names_files or config.getoption("keyword") or config.getoption("markexpr")
        names_tests = names_tests or config.getoption("lf", False) or last_failed(config)
        self._runs_all = bool("all-cases" in given or self._settings.vendor or names_tests)

    def leaves_out(self, test: ResultId, targets: Iterable[str]) -> bool:
        """True if the test is not to run. `targets` are all of the run's."""
        settings, target = self._settings, test.target
        is_core = test.shipped and not (test.model and test.model.suite)
        if self._runs_all or not is_core or target is None or not self._is_slow(target):
            return False
        if test.check in (*settings.checks, *settings.extra_checks):
            return False
        if (test.case, target) in self._passed_before or settings.tables_for(test.case):
            return False
        names = {test.case, f"{test.check} of {test.case}"}
        return names.isdisjoint(self._cases_for(target, targets))

    def forecast(self, tests: Iterable[ResultId]) -> str:
        """A sentence on the builds that the generated cases need, if they are many."""
        cases = {(test.target, test.case) for test in tests if test.model and test.model.suite}
        counts = Counter(target for target, _ in cases if target and self._is_slow(target))
        # Targets that differ only in their profiles share the engines of static shapes.
        specs = self._settings.specs
        total = sum({repr(without_name(specs[name])): n for name, n in counts.items()}.values())
        if total <= MAX_BUILDS:
            return ""
        return (
            f"expect about {total:,} engine builds on {', '.join(sorted(counts))}, one for each "
            "generated case that the provider takes; -k or --shard runs fewer"
        )

    def _is_slow(self, target: str) -> bool:
        worker = self._pool.workers[target]
        return worker.provider.slow_builds and not worker.spec.dry

    def _cases_for(self, target: str, targets: Iterable[str]) -> tuple[str, ...]:
        specs, spec = self._settings.specs, self._settings.specs[target]
        if not self._pool.workers[target].provider.takes_profiles:
            return WITH_PROFILES + WITHOUT_PROFILES + FOR_OTHER_PROVIDERS
        alike = [specs[name] for name in targets if without_name(specs[name]) == without_name(spec)]
        if all(other.explicit_profiles == spec.explicit_profiles for other in alike):
            return WITH_PROFILES + WITHOUT_PROFILES
        return WITH_PROFILES if spec.explicit_profiles else WITHOUT_PROFILES
