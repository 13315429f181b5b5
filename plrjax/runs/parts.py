"""Builds a run's agent and curriculum from its options."""

from plrjax import (
    ACCEL,
    ADR,
    ALPGMM,
    PLR,
    SFL,
    BalancedReplay,
    Box,
    Curriculum,
    Finite,
    PrioritizedReplay,
    RankedReplay,
    Replay,
    Sequential,
    TaskPLR,
    Uniform,
    UniformReplay,
    UnrealReplay,
)
from plrjax._core import checks
from plrjax._core.config import part
from plrjax.agents import (
    DQN,
    PPO,
    ActorCritic,
    Agent,
    MultiTaskPPO,
    QNetwork,
    SplittingNetwork,
    TrunkNetwork,
)
from plrjax.agents.cells import CELLS
from plrjax.envs import Discrete
from plrjax.runs.config import AGENTS, BUFFERS, SHARINGS, TEACHERS, RunConfig
from plrjax.runs.errors import refusing
from plrjax.runs.problems import Problem
from plrjax.spaces import by_dimension


def make_agent(config: RunConfig, problem: Problem) -> Agent:
    checks.one_of("agent", config.agent, AGENTS)
    checks.size("num_actors", config.num_actors)
    checks.one_of("multi_task.sharing", config.multi_task.sharing, SHARINGS)
    if config.multi_task.sharing != "none":
        return _multi_task(config, problem)
    if config.agent == "dqn":
        return _dqn(config, problem)
    if problem.network is not None and not hasattr(problem.network, "initial_memory"):
        raise TypeError(f"network {config.network} needs an initial_memory method for ppo")
    return _ppo(config, problem)


@refusing("ppo.")
def _ppo(config: RunConfig, problem: Problem) -> PPO:
    fields = dict(vars(config.ppo))
    cell = fields.pop("cell")
    checks.one_of("cell", cell, ("none", *CELLS))
    network = ActorCritic(
        problem.env.action_space,
        hidden_sizes=fields.pop("hidden_sizes"),
        cell=None if cell == "none" else cell,
        memory_size=fields.pop("memory_size"),
        encoder=problem.encoder,
        continuous=fields.pop("continuous"),
    )
    return PPO(problem.network or network, **fields)


def _multi_task(config: RunConfig, problem: Problem) -> MultiTaskPPO:
    options, actions, tasks = config.multi_task, problem.env.action_space, problem.space

    def unmet(need: str) -> ValueError:
        return ValueError(f"multi_task.sharing {options.sharing} needs {need}; or set it to none")

    if config.agent != "ppo" or config.ppo.cell != "none" or config.network:
        raise unmet("the agent ppo, without a ppo.cell or a network of your own")
    if not isinstance(tasks, Finite):
        raise unmet("a Finite space of tasks, as in the preset multi-task")
    if not isinstance(actions, Discrete):
        raise unmet("discrete actions")
    ppo, sizes = _ppo(config, problem), config.ppo.hidden_sizes
    with refusing("multi_task."):
        checks.size("head_layers", options.head_layers, minimum=0, maximum=len(sizes))
        checks.size("max_copies", options.max_copies)
        shape, cut = (len(tasks), actions.n + 1), len(sizes) - options.head_layers
        networks = {
            "shared": SplittingNetwork(*shape, sizes, max_copies=1),
            "trunk": TrunkNetwork(*shape, sizes[:cut], sizes[cut:], options.task_input),
            "splitting": SplittingNetwork(*shape, sizes, options.max_copies),
        }
        checks.non_negative("split_threshold", options.split_threshold)
        # Left at 0 where it does nothing, so that a sweep of it is refused.
        threshold = options.split_threshold if options.sharing == "splitting" else 0.0
        return part(ppo, MultiTaskPPO, network=networks[options.sharing], split_threshold=threshold)


def _dqn(config: RunConfig, problem: Problem) -> DQN:
    replay, fields = _replay(config), dict(vars(config.dqn))
    # Weights would undo a balanced buffer's work.
    final_beta = None if isinstance(replay, BalancedReplay) else config.replay.final_beta
    with refusing("dqn."):
        network = QNetwork(problem.env.action_space, fields.pop("hidden_sizes"), problem.encoder)
        return DQN(problem.network or network, replay, final_beta=final_beta, **fields)


@refusing("replay.")
def _replay(config: RunConfig) -> Replay:
    fields = dict(vars(config.replay))
    buffer = fields.pop("buffer")
    checks.one_of("buffer", buffer, BUFFERS)
    checks.fraction("final_beta", fields.pop("final_beta"))
    ranked = RankedReplay(num_streams=config.num_actors, **fields)  # Has every option to check.
    if buffer == "ranked":
        return ranked
    if buffer == "prioritized":
        return part(ranked, PrioritizedReplay, eps=PrioritizedReplay.eps)
    if buffer == "unreal":
        return part(ranked, UnrealReplay)
    plain = UniformReplay if buffer == "uniform" else BalancedReplay
    return plain(ranked.capacity, num_streams=ranked.num_streams)


def make_curriculum(config: RunConfig, problem: Problem, tasks: Finite | None) -> Curriculum:
    """Builds them all, so that a bad option is refused even where it is not used.

    Errors begin with a field's name, and get their section's: several have a ``capacity``.
    """
    endless = problem.space
    if isinstance(endless, Box):
        teachers = _alp_gmm(config, endless, problem), _adr(config, endless, problem)
    elif config.curriculum in TEACHERS:
        raise ValueError(
            f"{config.curriculum} needs levels from a Box, as in the preset pendulum; "
            f"those of {config.space or config.preset} are not"
        )
    shared = dict(vars(config.plr))
    rho, robust_rho, alpha = (shared.pop(name) for name in ("rho", "robust_rho", "alpha"))
    buffer = {name: shared.pop(name) for name in ("capacity", "replay_prob", "min_fill", "evict")}
    space = endless if tasks is None else tasks
    with refusing("plr."):
        for name in ("rho", "robust_rho", "alpha"):
            checks.fraction(name, getattr(config.plr, name))
        plr = PLR(endless, robust=config.curriculum == "robust-plr", **shared, **buffer)
    with refusing("accel."):
        checks.fraction("edit_prob", config.accel.edit_prob)
        checks.size("num_edits", config.accel.num_edits)
        checks.size("num_parents", config.accel.num_parents, minimum=0)
    with refusing("sfl."):
        sfl = SFL(space, **vars(config.sfl))

    if config.curriculum in TEACHERS:
        return teachers[TEACHERS.index(config.curriculum)]
    if config.curriculum == "uniform":
        return Uniform(space)
    if config.curriculum == "sfl":
        num_scouts = min(config.sfl.num_scouts, sfl.num_candidates)
        checks.size("sfl.search_steps times sfl.num_scouts", config.sfl.search_steps * num_scouts)
        return sfl.replace(num_scouts=num_scouts)
    if config.curriculum == "accel":
        own = vars(config.accel) | {"num_parents": config.accel.num_parents or None}
        return part(plr, ACCEL, **own)
    if config.curriculum == "sequential":
        if tasks is None:
            raise ValueError("sequential needs a fixed set of levels: num_tasks must be at least 1")
        return Sequential(tasks)
    if tasks is None:
        return plr
    rho = robust_rho if plr.robust else rho
    return TaskPLR(tasks, robust=plr.robust, rho=rho, alpha=alpha, **shared)


@refusing("alp_gmm.")
def _alp_gmm(config: RunConfig, box: Box, problem: Problem) -> ALPGMM:
    fields = dict(vars(config.alp_gmm))
    means = by_dimension(box, "bootstrap_mean", fields.pop("bootstrap_mean"))
    share = fields.pop("bootstrap_std")
    checks.non_negative("bootstrap_std", share)
    checks.size("num_bootstrap", fields["num_bootstrap"], minimum=0)
    fields["num_bootstrap"] = fields["num_bootstrap"] or None
    bootstrap = {}
    for name, mean in means.items():
        low, high = box.bounds[name]
        checks.within(f"bootstrap_mean[{name!r}]", mean, low, high)
        bootstrap[name] = mean, share * (high - low)
    return ALPGMM(box, return_range=problem.return_range, bootstrap=bootstrap, **fields)


@refusing("adr.")
def _adr(config: RunConfig, box: Box, problem: Problem) -> ADR:
    return ADR(box, return_range=problem.return_range, **vars(config.adr))
