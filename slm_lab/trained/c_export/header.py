"""The text of the .h file, which says how to call the policy."""

import math
import re
from dataclasses import dataclass
from itertools import accumulate

from slm_lab.env.masks import mask_name
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.names import action_columns, obs_columns
from slm_lab.lib.notices import printable
from slm_lab.lib.spaces import Leaf
from slm_lab.spec.model import Spec
from slm_lab.trained.c_export.step import PolicyStep, action_bounds, action_dtype

MARK = "/* Written by slm-lab export, which replaces a file that begins with this line. */\n"
_AXES = {"c": "channel", "h": "row", "w": "column"}
_UNREAD = "not read, so it may have any value"
_NOTABLE_ROUNDING = 1e-4  # in standard deviations
_HEADER = """\
{mark}
/*
{comment}
 */

#ifndef {macro}_H_INCLUDED
#define {macro}_H_INCLUDED

#define {macro}_OBS_SIZE {obs_size}
#define {macro}_STATE_SIZE {state_size}
#define {macro}_ACTION_SIZE {action_size}
#define {macro}_MASK_SIZE {mask_size}
{uniform_macro}#define {macro}_STACK_BYTES {stack_bytes}

#ifdef __cplusplus
extern "C" {{
#endif

{signature};

#ifdef __cplusplus
}}
#endif

#endif
"""
_COMMENT = """\
{algorithm}'s {kind} policy for {env}, with the weights {weights}.

Call {prefix}_step once for each step of the environment:

    float state[{macro}_STATE_SIZE] = {{0}};
    float action[{macro}_ACTION_SIZE];
    {prefix}_step(obs, state, {arguments}, action);

obs: one observation, in the environment's own units, after any wrappers.
{obs}

state: zeros when an episode starts. Each call updates it for the next.

{mask}
{uniform}
action: in the environment's own units.
{action}

Check the action with isnan before you use it. Every number of it is NaN, and
state is left as it was, if obs or the result holds a NaN or an infinity{or_no_choice}.
Do not compile with -ffast-math or -Ofast, which remove that test.

The function keeps nothing but state, so several callers may use it at once,
each with a state of its own. It allocates nothing. It takes at most
{macro}_STACK_BYTES of stack, besides what the functions of math.h take.
The weights are const, and take {weight_bytes:,} bytes. Link with -lm."""
_UNIFORM = """
uniform: {macro}_UNIFORM_SIZE random numbers, with which the action is drawn.
Draw new ones for each call, independently and uniformly from 0 to 1. Either
end may occur. The same numbers give the same action, and a number outside
that range makes the action NaN. For example:

    float uniform[{macro}_UNIFORM_SIZE];
    for (int i = 0; i < {macro}_UNIFORM_SIZE; i++)
        uniform[i] = (float) rand() / (float) RAND_MAX;

Seed the generator, or every start of the program repeats the same draws.
"""


@dataclass(frozen=True)
class Names:
    """The names that a file's stem gives."""

    stem: str
    samples: bool = False  # whether the function takes random numbers

    @property
    def prefix(self) -> str:
        prefix = re.sub(r"[^A-Za-z0-9_]", "_", self.stem)
        return prefix if prefix[0].isalpha() else f"policy_{prefix}"

    @property
    def macro(self) -> str:
        return self.prefix.upper()

    @property
    def signature(self) -> str:
        inputs = "const float *obs, float *state, const unsigned char *mask"
        if self.samples:
            inputs += ", const float *uniform"
        return f"void {self.prefix}_step({inputs}, float *action)"


def header_text(spec: Spec, weights: str, step: PolicyStep, names: Names, weight_bytes: int, stack_bytes: int) -> str:
    space = step.spaces.action
    action_names = action_columns(space, spec.meta.action_names)
    mask_argument = "mask" if space.masked else "NULL"
    comment = _COMMENT.format(
        kind="sampling" if names.samples else "greedy",
        algorithm=_as_text(spec.algorithm.keys.name),
        env=_as_text(spec.env.name),
        weights=_as_text(weights),
        prefix=names.prefix,
        macro=names.macro,
        arguments=f"{mask_argument}, uniform" if names.samples else mask_argument,
        uniform=_UNIFORM.format(macro=names.macro) if names.samples else "",
        obs="\n".join(_obs_lines(step, obs_columns(step.spaces.obs, spec.meta.obs_names))),
        mask="\n".join(_mask_lines(step, action_names)),
        action="\n".join(_action_lines(space, action_names)),
        or_no_choice=",\nor if the mask leaves an action no value" if space.masked else "",
        weight_bytes=weight_bytes,
    )
    return _HEADER.format(
        mark=MARK,
        comment="\n".join(f" * {line}".rstrip() for line in comment.split("\n")),
        macro=names.macro,
        obs_size=step.spaces.obs.frame_size,
        state_size=step.state_size,
        action_size=space.size,
        mask_size=space.mask_size,
        uniform_macro=f"#define {names.macro}_UNIFORM_SIZE {step.uniform_size}\n" if names.samples else "",
        stack_bytes=stack_bytes,
        signature=names.signature,
    )


def _as_text(text: str) -> str:
    """Returns a user's text as one line that cannot end a comment, open another, or hold a trigraph."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in printable(text))
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def _line(array: str, start: int, count: int, text: str) -> str:
    place = f"{array}[{start}]" if count == 1 else f"{array}[{start}..{start + count - 1}]"
    return f"    {place:<11} {_as_text(text)}"


def _obs_lines(step: PolicyStep, names: dict[int, str]) -> list[str]:
    space = step.spaces.obs
    unread = set(step.unread)
    lines = []
    for leaf, place in zip(space.leaves, space.places.values(), strict=True):
        if leaf.layout or leaf.text:
            is_read = not unread.issuperset(range(place.start, place.stop))
            lines.append(_line("obs", place.start, leaf.size, f"{leaf.name}: {_image(leaf) if is_read else _UNREAD}"))
            continue
        for element, position in enumerate(range(place.start, place.stop)):
            text = names[position]
            if position in unread:
                text += f": {_UNREAD}"
            elif leaf.categories:
                low = leaf.start[element]
                text += f": a whole number from {low} to {low + leaf.categories[element] - 1}"
            elif step.rounding.get(position, 0) > _NOTABLE_ROUNDING:
                text += f": a float rounds it by up to {step.rounding[position]:.2%} of its standard deviation"
            lines.append(_line("obs", position, 1, text))
    return lines


def _image(leaf: Leaf) -> str:
    sizes = "".join(f"[{size}]" for size in leaf.shape)
    axes = "".join(f"[{_AXES[axis]}]" for axis in leaf.layout or "")
    return f"an image {sizes}, as {axes}" + (", from 0 to 255" if leaf.pixels else "")


def _mask_lines(step: PolicyStep, names: dict[int, str]) -> list[str]:
    space = step.spaces.action
    if not space.masked:
        return ["mask: pass NULL. This policy was trained without masks, and does not read it."]
    lines = [f"mask: {_as_text(mask_name(space))}, with 1 for each value that is allowed and 0 for the others."]
    starts = accumulate(space.choices, initial=0)
    for position, (count, start) in enumerate(zip(space.choices, starts, strict=False)):
        low, high = action_bounds(space, position)
        lines.append(_line("mask", start, count, f"{names[position]}, from {low:.0f} to {high:.0f}"))
    if step.mask_place:
        return [*lines, "Pass NULL to use the mask in obs. A mask that you pass can only forbid more."]
    return [*lines, "NULL allows everything. The policy never learned to avoid what a mask forbids."]


def _action_lines(space: ActionSpace, names: dict[int, str]) -> list[str]:
    if space.has_words:
        words = ", ".join(f"{index} for {word!r}" for index, word in enumerate(space.values))
        return [_line("action", 0, 1, f"{names[0]}: {words}")]
    if space.values:
        return [_line("action", 0, 1, f"{names[0]}: one of {', '.join(map(str, space.values))}")]
    lines = []
    for index, (position, name) in enumerate(names.items()):
        low, high = action_bounds(space, position)
        kind = "a number" if "float" in action_dtype(space, position) else "a whole number"
        bounds = f" from {low:.8g} to {high:.8g}" if math.isfinite(low) or math.isfinite(high) else ""
        lines.append(_line("action", index, 1, f"{name}: {kind}{bounds}"))
    return lines
