"""Seeded loop-level functions that only move the elements of their argument."""

import math
import textwrap

VALUES = [
    *["{}"] * 8,
    "{} * T.float32(1)",
    "T.max({0}, {0})",
    "T.if_then_else(v0 >= 0, {}, T.float32(0))",
]


def delinearize(position, shape):
    return [f"({position}) // {math.prod(shape[d + 1 :])} % {n}" for d, n in enumerate(shape)]


def linearize(indices, shape):
    return " + ".join(f"({i}) * {math.prod(shape[d + 1 :])}" for d, i in enumerate(indices))


def walk(random, shape):
    """The extents of loops v0, v1, ..., and indices over them that meet each element once."""
    if random.random() < 0.2:
        # Never backwards: TVM simplifies the remainders of `n - v0` wrongly, and then leaves
        # elements unwritten or stores out of bounds.
        by_rows, by_columns = delinearize("v0", shape), delinearize("v0", shape[::-1])[::-1]
        return [math.prod(shape)], random.choice([by_rows, by_columns])
    extents, indices = [], []
    for n in shape:
        v, inner = f"v{len(extents)}", f"v{len(extents) + 1}"
        ways = [([n], v), ([n], v), ([n], f"{n - 1} - {v}"), ([n], f"({v} + 1) % {n}")]
        if n % 2 == 0:
            ways += [([n // 2, 2], f"{v} * 2 + {inner}"), ([2, n // 2], f"{v} + {inner} * 2")]
        loops, index = random.choice(ways)
        extents += loops
        indices.append(index)
    return extents, indices


def nest(random, extents, store):
    """One block, with its loops in any order."""
    order = random.sample(range(len(extents)), len(extents))
    loops = [f"for i{d} in range({extents[d]}):" for d in order]
    lines = [*loops, f'with T.sblock("copy{random.getrandbits(24)}"):']
    body = [f"v{d} = T.axis.spatial({n}, i{d})" for d, n in enumerate(extents)]
    text = "\n".join([*body, store])
    for line in reversed(lines):
        text = f"{line}\n{textwrap.indent(text, '    ')}"
    return text


def element(buffer, indices):
    return f"{buffer}[{', '.join(indices)}]"


def copy_kernel(random, name, shape):
    """The text of a function from a tensor of this shape, and the shape of its result."""
    extents, read = walk(random, shape)
    value = random.choice(VALUES).format(element("a", read))
    result, write = shape, read
    kind = random.choice(["same", "same", "reshape", "transpose", "flip", "parts", "staged"])
    if kind == "reshape":
        result = random.choice([(math.prod(shape),), shape[::-1], (1, *shape)[-3:]])
        result = result if math.prod(result) == math.prod(shape) else shape
        write = delinearize(linearize(read, shape), result)
    elif kind == "transpose":
        result, write = shape[::-1], read[::-1]
    elif kind == "flip":
        write = [f"{shape[0] - 1} - ({read[0]})", *read[1:]]

    if kind == "parts" and shape[0] > 1:
        cut = random.randrange(1, shape[0])
        body = []
        for start, rows in random.sample([(0, cut), (cut, shape[0] - cut)], 2):
            extents, (first, *rest) = walk(random, (rows, *shape[1:]))
            at = [f"{first} + {start}", *rest]
            body.append(nest(random, extents, f"{element('b', at)} = {element('a', at)}"))
    elif kind == "staged":
        again, at = walk(random, shape)
        body = [
            f'held = T.sblock_alloc_buffer({shape}, "float32")',
            nest(random, extents, f"{element('held', read)} = {value}"),
            nest(random, again, f"{element('b', at)} = {element('held', at)}"),
        ]
    else:
        body = [nest(random, extents, f"{element('b', write)} = {value}")]
    head = f'def {name}(a: T.Buffer({shape}, "float32"), b: T.Buffer({result}, "float32")):'
    body = textwrap.indent("\n".join(body), "    ")
    return f"@T.prim_func(private=True, s_tir=True)\n{head}\n{body}\n", result
