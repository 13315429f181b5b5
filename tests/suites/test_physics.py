"""Physics as a level, against MuJoCo's own C library."""

import copy
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import envs
from tests.helpers import KEY

XML = """
<mujoco>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 0.1" friction="0.5"/>
    <body name="post" pos="2 0 1"><geom name="flag" size="0.1" contype="0" conaffinity="0"/></body>
    <body name="torso" pos="0 0 1">
      <freejoint name="root"/>
      <geom name="shell" type="box" size="0.2 0.1 0.05" mass="2" friction="0.7"/>
      <body name="arm" pos="0.3 0 0" euler="10 20 30">
        <joint name="shoulder" axis="0 1 0" damping="0.4" armature="0.01"/>
        <geom name="rod" type="capsule" fromto="0 0 0 0.3 0.1 0" size="0.03" mass="0.5"/>
        <body name="hand" pos="0.3 0.1 0">
          <joint name="wrist" axis="0 0 1"/>
          <geom name="palm" size="0.05" pos="0.1 0 0" contype="0" conaffinity="0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <contact><pair geom1="floor" geom2="palm" friction="0.3 0.6 0.005 0.0001 0.0001"/></contact>
  <tendon><fixed><joint joint="shoulder" coef="1"/><joint joint="wrist" coef="2"/></fixed></tendon>
  <actuator>
    <motor name="motor" joint="wrist" gear="3"/>
    <position name="servo" joint="shoulder" kp="20" kv="2"/>
  </actuator>
</mujoco>
"""
HAND = """
<mujoco>
  <option gravity="0 0 -9.8" integrator="implicitfast"/>
  <worldbody>
    <geom name="wall" type="plane" size="1 1 1" pos="0 0 -1"/>
    <body name="target" mocap="true"><geom name="dot" size="0.1" mass="1"/></body>
    <body name="finger" gravcomp="1" pos="1 0 0">
      <joint name="slide" type="slide" axis="0 0 1" damping="10"/>
      <geom size="0.01" mass="0.1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <actuator>{}</actuator>
</mujoco>
"""
PANDA = """<general name="grip" joint="slide" ctrlrange="0 255" gainprm="0.01568627451"
  biastype="affine" biasprm="{} -100 -10"/>"""


def physics_of(xml):
    import mujoco
    from mujoco import mjx

    from plrjax.envs.adapters.mujoco.physics import Physics

    model = mujoco.MjModel.from_xml_string(xml)
    return model, Physics(mjx.put_model(model, impl="jax"), model)


@pytest.fixture(scope="module")
def models():
    return physics_of(XML)


def with_masses(model, ratios):
    import mujoco

    model = copy.copy(model)
    for name, ratio in ratios.items():
        model.body(name).mass *= ratio
        model.body(name).inertia *= ratio
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def test_all_that_follows_from_masses_is_as_mujoco_derives_it(models):
    model, physics = models
    fields = jax.jit(physics.fields)({"arm.mass": 4.0, "mass_scale": 2.0, "hand.mass_scale": 0.1})
    expected = with_masses(model, {"torso": 2, "arm": 16, "hand": 0.2})
    assert len(fields) == 8
    for name, value in fields.items():
        wanted = operator.attrgetter(name)(expected)
        assert not np.allclose(wanted, operator.attrgetter(name)(model)), name
        np.testing.assert_allclose(value, wanted, rtol=2e-3, err_msg=name)


def test_values_and_factors_by_hand(models):
    level = {"gain_scale": 2.0, "motor.gain": 5.0, "gravity": 3.0, "damping": 1.0}
    level |= {"shoulder.damping_scale": 3.0, "floor.friction_scale": 2.0}
    fields = jax.jit(models[1].fields)(level)
    np.testing.assert_allclose(fields["actuator_gainprm"][:, 0], [10, 40])
    np.testing.assert_allclose(fields["actuator_biasprm"][:, :3], [[0, 0, 0], [0, -40, -2]])
    np.testing.assert_allclose(fields["opt.gravity"], [0, 0, -3])
    np.testing.assert_allclose(fields["dof_damping"], [0] * 6 + [3, 1])
    np.testing.assert_allclose(fields["geom_friction"][:3, 0], [1, 1, 0.7])
    np.testing.assert_allclose(fields["pair_friction"][0, :2], [0.6, 1.2])


@pytest.mark.parametrize(
    ("level", "cause"),
    [
        (["arn.mass"], r"must be one of seed, mass, .*did you mean 'arm.mass'"),
        (["post.mass"], "no effect: the body has no mass, or is fixed .* arm.mass_scale"),
        (["flag.friction"], "no effect: no contact"),
        (["root.damping"], "no effect: the joint is not a hinge"),
        (["wrist.damping_scale"], "no effect: the model's damping is 0 there, so set 'wrist.damp"),
        (["gain", "motor.gain", "servo.gain"], "'gain' would have no effect: it also sets"),
    ],
)
def test_names_that_are_unknown_or_idle_are_refused(models, level, cause):
    with pytest.raises(ValueError, match=cause):
        models[1].fields(dict.fromkeys(level, 1.0))


@pytest.mark.parametrize(("offset", "opening"), [(0, 0.02), (1, 0.03)])
@pytest.mark.parametrize(
    ("level", "kp"), [({"gain_scale": 0.5}, 50), ({"gain_scale": 1.5}, 150), ({"gain": 70.0}, 70)]
)
def test_a_servo_goes_to_the_same_place_at_any_gain(level, kp, offset, opening):
    import mujoco

    model, physics = physics_of(HAND.format(PANDA.format(offset)))
    for name, value in physics.fields(level).items():
        setattr(model, name, np.asarray(value))
    data = mujoco.MjData(model)
    data.ctrl = 127.5
    mujoco.mj_step(model, data, 3000)
    assert data.qpos[0] == pytest.approx(opening, rel=1e-3)
    assert model.actuator_biasprm[0, 1:3] == pytest.approx([-kp, -10])


def test_a_velocity_servo_keeps_its_speed_at_any_gain():
    servo = '<general joint="slide" gainprm="3" biastype="affine" biasprm="0 0 -6"/>'
    fields = physics_of(HAND.format(servo))[1].fields({"gain_scale": 2.0})
    assert (fields["actuator_gainprm"][0, 0], fields["actuator_biasprm"][0, 2]) == (6, -12)


@pytest.mark.parametrize(
    ("actuator", "cause"),
    [
        ('damper kv="1" ctrlrange="0 1"', "the gain type mjGAIN_AFFINE"),
        ('muscle lengthrange="0 1"', "the gain type mjGAIN_MUSCLE"),
        ('general biastype="affine" biasprm="1 0 0"', "a bias that holds neither"),
    ],
)
def test_the_gain_of_another_kind_of_actuator_is_refused_by_name(actuator, cause):
    _, physics = physics_of(HAND.format(f'{PANDA.format(0)}<{actuator} name="odd" joint="slide"/>'))
    assert [name for name in physics.names if "gain" in name] == ["grip.gain", "grip.gain_scale"]
    for name in ("gain_scale", "odd.gain"):
        with pytest.raises(ValueError, match=f"cannot be set: the actuator 'odd' has {cause}"):
            physics.fields({name: 2.0})


def test_what_no_force_reaches_or_a_flag_turns_off_is_refused():
    xml = HAND.format(PANDA.format(0))
    found = {name.removesuffix("_scale") for name in physics_of(xml)[1].names}
    assert found == {"mass", "finger.mass", "damping", "slide.damping", "gain", "grip.gain"}
    flags = '<option><flag damper="disable" actuation="disable"/></option><worldbody>'
    found = physics_of(xml.replace("<worldbody>", flags))[1].names
    assert {name.removesuffix("_scale") for name in found} == {"mass", "finger.mass"}
    apart = XML.replace("<contact>", '<contact><exclude body1="world" body2="torso"/>')
    assert "shell.friction" not in physics_of(apart)[1].names


def test_what_a_backend_or_a_flat_world_ignores_is_refused():
    for env, name in (
        (envs.from_brax("inverted_pendulum", backend="spring"), "damping"),
        (envs.from_brax("ant", backend="positional"), "mass_scale"),
        (envs.from_playground("PointMass"), "gravity"),
        (envs.from_playground("FishSwim"), "target.mass"),
        (envs.from_playground("CartpoleBalance"), "friction"),
    ):
        assert name not in env.parameters
        with pytest.raises(ValueError, match=f"'{name}' would have no effect"):
            env.reset(KEY, {name: 2.0})


def last_observations(env, levels, num_steps):
    def play(level):
        def step(state, _):
            step = env.step(KEY, state, jnp.full(env.action_space.shape, 0.5))
            return step.state, step.observation

        return jax.lax.scan(step, env.reset(KEY, level | {"seed": 0})[1], length=num_steps)[1][-1]

    return np.asarray(jax.jit(jax.vmap(play))(levels))


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("inverted_pendulum", "generalized"),
        ("inverted_pendulum", "positional"),
        ("hopper", "spring"),
    ],
)
def test_every_factor_that_brax_lists_changes_the_motion(name, backend):
    env = envs.from_brax(name, backend=backend)
    names = [x for x in env.parameters if x.endswith("_scale")]
    # A part's friction counts only where it touches, and while it is the higher of the two.
    names = [x for x in names if ".friction" not in x]
    factors = np.vstack([np.ones(len(names)), 1 - 0.9 * np.eye(len(names))]).astype(np.float32)
    plain, *changed = last_observations(env, dict(zip(names, factors.T, strict=True)), 25)
    assert len(names) >= 3
    assert [
        x for x, y in zip(names, changed, strict=True) if np.allclose(y, plain, atol=1e-5)
    ] == []


def test_playground_moves_as_mujoco_does_on_the_same_physics():
    import mujoco

    env = envs.from_playground("CartpoleBalance")
    level = {"pole_1.mass": 0.5, "cart.mass_scale": 3.0, "gain_scale": 0.5, "gravity": 15.0}
    level |= {"hinge_1.damping": 0.05}
    (found,) = last_observations(env, {name: jnp.array([x]) for name, x in level.items()}, 30)

    model = with_masses(env.env.mj_model, {"pole_1": 5, "cart": 3})
    model.actuator_gainprm[0, 0], model.opt.gravity[2] = 0.5, -15
    model.joint("hinge_1").damping = 0.05
    data, first = mujoco.MjData(model), env.reset(KEY, {"seed": 0})[1].inner.data
    data.qpos, data.qvel, data.ctrl = first.qpos, first.qvel, 0.5
    mujoco.mj_step(model, data, 30)
    np.testing.assert_allclose(found[[0, 3, 4]], [data.qpos[0], *data.qvel], rtol=1e-3)
    assert env.env.mjx_model.body_mass[1] == 1  # The environment has its own model back.
