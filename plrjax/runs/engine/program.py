"""An experiment's functions over all replicas and devices: traced, sized, and then compiled."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from plrjax._core import checks
from plrjax._core.control import take
from plrjax._core.errors import refusing
from plrjax._core.types import PyTree
from plrjax.runs import imports
from plrjax.runs.engine import memory, processes
from plrjax.runs.engine.experiment import Examined, Experiment, Outcome
from plrjax.runs.options.budgets import Budget
from plrjax.runs.options.config import RunConfig
from plrjax.runs.options.sweeps import Replica, num_replicas
from plrjax.runs.reporting.measures import Judging
from plrjax.saving import snapshots

NUM_STAGES = 4
_AXIS = "devices"

Result = TypeVar("Result")


class Program:
    """A run's compiled functions. Call ``trace`` and then ``compile``, which both check the run.

    Devices that share out the seeds each run the whole program on their own, so one does not wait
    while another's curriculum scouts or refits.

    Attributes:
        like: The state's shapes and shardings, once the program has been traced.
    """

    def __init__(self, config: RunConfig) -> None:
        self.mesh = _mesh(config.devices)
        self._sharers = processes.most_on_one_machine()
        is_split = self.mesh.size > 1
        self._by_replica = is_split and config.shard == "seeds"
        by_actor = is_split and config.shard == "actors"
        self.experiment = Experiment(config, self.mesh if by_actor else None)

        count = num_replicas(self.experiment.config)
        if self._by_replica and count % self.mesh.size:
            raise ValueError(
                f"seeds, times any sweep's settings, must be a multiple of the {self.mesh.size} "
                f"devices, got {count}; shard = actors spreads each agent over them instead"
            )
        self._whole = self._sharding()
        self._replicas = self._sharding(_AXIS) if self._by_replica else self._whole
        actors = self._sharding(None, _AXIS) if by_actor else self._replicas
        marks = self.experiment.over_actors
        self._state = jax.tree.map(lambda mark: actors if mark else self._replicas, marks)
        self._params: PyTree = None
        self.like: PyTree = None

    def trace(self, trained: snapshots.Snapshot | None = None) -> PyTree:
        """Returns the state's shapes and shardings. Raises if the run is plainly too large.

        Args:
            trained: The parameters that each replica is to start from.
        """
        experiment = self.experiment
        replicas, (drawn, tasks) = Replica.shapes(experiment.config), experiment.level_shapes
        # linen's cells start from a QR factorisation, which under vmap can deadlock a CPU.
        init = self._jit(experiment.init, 1, 1, self._state, in_turn=experiment.has_users_layers)
        self._init = init.trace(replicas, tasks)
        if trained is not None:
            like = jax.eval_shape(experiment.params, self._init.out_info, tasks)
            with refusing(f"the agents of {experiment.config.init_from} do not fit this run: "):
                self._params = trained.to_tree(_placed_like(like, self._replicas))
            self._init = init.trace(replicas._replace(params=self._params), tasks)
        self.like = _placed_like(self._init.out_info, self._state)
        memory.check_shapes(experiment, self.like, self.mesh, self._sharers)
        has_success = experiment.problem.has_success  # It traces, which other threads must not.
        Judging.of(experiment.config.measure, has_success).warn_unless(experiment.config.measure)
        held_out = experiment.problem.held_out(drawn, experiment.config.level_seed)
        held_out = _placed_like(held_out, self._whole)
        examine = self._jit(experiment.examine, 2, 2, self._whole)
        self._examine = examine.trace(replicas, self.like, tasks, held_out)
        return self.like

    def trace_step(self) -> jax.stages.Traced:
        """Traces the update, which takes several times longer than the other functions."""
        replicas, tasks = Replica.shapes(self.experiment.config), self.experiment.level_shapes[1]
        step = self._jit(self.experiment.step, 2, 3, (self._state, self._whole), donate_argnums=1)
        with imports.locating():
            return step.trace(replicas, self.like, tasks, np.int32(0), np.zeros(2, np.float32))

    def compile(
        self,
        meanwhile: Callable[[], Result] | None = None,
        announce: Callable[[str], None] = lambda stage: None,
    ) -> Result | None:
        """Returns ``meanwhile()``, which is called as soon as ``init`` and ``examine`` can be.

        That is on another thread. All tracing stays on this one, which has JAX's local settings.

        Args:
            announce: Is told, on any thread, of each of the ``NUM_STAGES`` as it is finished.
        """

        def submit(traced: jax.stages.Traced, name: str) -> Future:
            def compiled(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
                result = lowered.compile()
                announce(f"compiled {name}")
                return result

            return pool.submit(compiled, traced.lower())

        def begin() -> Result | None:
            self._examine, self._init = (each.result() for each in compiling)
            memory.check_compiled([self._init, self._examine], self.like, self.mesh, self._sharers)
            return None if meanwhile is None else meanwhile()

        pool = ThreadPoolExecutor(4)  # Much of XLA's work on one function uses one core.
        try:
            compiling = [submit(self._examine, "the evaluation"), submit(self._init, "the start")]
            self.set_replicas(Replica.stacked(self.experiment.config))
            self._held_out, self._tasks = self._put(self.experiment.levels, self._whole)
            begun = pool.submit(begin)
            step = self.trace_step()
            announce("traced the update")
            # Not on this thread, where a signal's handler would have to wait for the compiler.
            self._step = submit(step, "the update").result()
        except Exception:
            pool.shutdown()  # So that `meanwhile` prints nothing after the error.
            raise
        finally:
            pool.shutdown(wait=False)
        memory.check_compiled([self._step], self.like, self.mesh, self._sharers)
        return begun.result()

    def set_replicas(self, replicas: Replica) -> None:
        """Takes other seeds and swept values, as many as the config has."""
        self._replica = self._put(replicas, self._replicas)

    def init(self) -> PyTree:
        return self._init(self._replica._replace(params=self._params), self._tasks)

    def step(self, state: PyTree, update: int, budget: Budget) -> tuple[PyTree, Outcome]:
        """Makes one update. The old state is donated, and cannot be used again."""
        return self._step(
            self._replica, state, self._tasks, np.int32(update), np.array(budget, np.float32)
        )

    def examine(self, state: PyTree) -> Examined:
        return self._examine(self._replica, state, self._tasks, self._held_out)

    def _jit(
        self,
        function: Callable,
        num_own: int,
        num_shared: int,
        out: PyTree,
        in_turn: bool = False,
        **options: Any,
    ) -> Any:
        """Jits a function of a replica, then perhaps its state, then what all replicas share."""
        function = _over_replicas(function, num_own, in_turn)
        if self._by_replica:
            own, shared = PartitionSpec(_AXIS), PartitionSpec()
            specs = (own,) * num_own + (shared,) * num_shared
            function = jax.shard_map(
                function, mesh=self.mesh, in_specs=specs, out_specs=own, check_vma=False
            )
        given = (self._replicas, self._state)[:num_own] + (self._whole,) * num_shared
        return jax.jit(function, in_shardings=given, out_shardings=out, **options)

    def _sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    @staticmethod
    def _put(tree: PyTree, sharding: NamedSharding) -> PyTree:
        return snapshots.take(tree).to_tree(_placed_like(tree, sharding))


def _over_replicas(function: Callable, num_own: int, in_turn: bool) -> Callable:
    """Maps over the first arguments. A lone replica skips ``vmap``, and so is traced sooner."""

    @functools.wraps(function)
    def mapped(*given: PyTree) -> PyTree:
        own, shared = given[:num_own], given[num_own:]
        if in_turn:
            return jax.lax.map(lambda own: function(*own, *shared), own)
        if len(own[0].seed) > 1:
            return jax.vmap(lambda *own: function(*own, *shared))(*own)
        return jax.tree.map(lambda x: jnp.asarray(x)[None], function(*take(own, 0), *shared))

    return mapped


def _placed_like(tree: PyTree, shardings: PyTree) -> PyTree:
    """Returns a tree's shapes with shardings, of which one may stand for a whole branch."""
    return jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        tree,
        jax.tree.broadcast(shardings, tree),
    )


def _mesh(count: int) -> Mesh:
    devices = jax.devices()
    checks.size("devices", count, minimum=0)
    if count > len(devices):
        raise ValueError(f"devices must be at most the {len(devices)} that JAX sees, got {count}")
    if jax.process_count() > 1 and count not in (0, len(devices)):
        raise ValueError(f"devices must be 0, for all, in a run of several processes; got {count}")
    return Mesh(devices[: count or None], (_AXIS,))
