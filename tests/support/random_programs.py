"""Random SciPy programs, with views and writes, which must do under `ns.jit` what they do without it.

A program grows by a line at a time, and keeps a line only if it runs. Values are small multiples of 1/2 until a function
rounds them; nothing that could magnify that rounding is drawn after it.
"""

import contextlib
import copy
import inspect
import random
import re
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from numsparse.lazy import estimates
from support.unjitted import unjitted

# S: sparse, D: dense matrix, V: vector, A: any of them, C: number, X: axis, I: index array, L: slice, T: dtype.
EXACT = """
S + S; S - S; S @ S; S @ S.T; S.T @ S; S.multiply(S); S * S; S.maximum(S); S.minimum(S); S > S; S != S; S < S
S @ V; V @ S; S @ D; D @ S; S.dot(V); S.T @ V; S.multiply(V); S.multiply(V[:, None]); S.multiply(D); S * D; D * S; S * V
S + D; D - S; S - D; S > D; S.maximum(D); C * S; S * C; S / 2; -S; abs(S); np.abs(S); S.sign(); S.power(2); S ** 2
S.power(3); S > 1; S < -1; S != 0; S >= C; S == 2; S.maximum(0); S.minimum(1); S.multiply(S > 0); S.floor(); S.conj()
S.T; S.transpose(); S.tocsr(); S.tocsc(); S.tocoo(); S.copy(); S.astype(T); S.toarray(); S.todense(); S.asformat("csc")
sp.csr_array(S); sp.csr_matrix(S); sp.csc_array(S); sp.coo_array(S); sp.csr_array(D); S.todia(); S.tolil(); S.tobsr()
S.sum(); S.sum(axis=X); S.sum(X); np.sum(S, axis=X); S.max(); S.min(); S.max(axis=X); S.min(axis=X).toarray()
S.count_nonzero(); S.count_nonzero(axis=X).astype(int); S.diagonal(); S.diagonal(1); S.diagonal(k=-2); S.trace(); S.trace(1)
np.asarray(S.sum(axis=X)).ravel(); np.array(S.sum(X)).flatten(); S.sum(axis=1).A1; S.sum(axis=X).reshape(-1, 1)
sp.tril(S); sp.triu(S, 1); sp.tril(S, k=-1, format="csr"); sp.diags_array(V * 1.0); sp.diags(V * 1.0) @ S
S @ sp.diags_array(V * 1.0); S + sp.eye_array(S.shape[0]); sp.identity(S.shape[0], format="csr") - S
sp.diags_array(V * 1.0) - S; sp.eye(S.shape[0], dtype=T) @ S; sp.diags_array(V * 1.0, format="csr").power(2) @ V
S[I]; S[:, I]; S[I][:, I]; S[I, I]; S[np.ix_(I, I)]; S[L]; S[L, L]; S[:, L]; S[I, L]; S[V > 0]; S[:, V > 0]; S[V > 0, :]; S[1]; S[:, -1]; S[1, 0]
S[S > 0]; S.getrow(1); S.getcol(-1); S.toarray(order="F"); sp.diags([V * 1.0], [0]) @ S; np.where(V > 0)[0]
sp.hstack([S, S]); sp.vstack((S, S)); sp.vstack([S, S, S], format="csr"); sp.hstack([S, D], "csc"); sp.vstack([S, S], dtype=T)
sp.vstack([S, S]) @ V; V @ sp.hstack([S, S]); sp.hstack([S, S]) @ np.concatenate([V, V]); sp.hstack([S, S]).T @ D; sp.vstack([D, S]).tocsr()
sp.bmat([[S, None], [S, S]]); sp.block_array([[S, S.T], [S, None]], format="csr"); sp.block_array([[S, S], [S, S]]) @ np.hstack([V, V])
sp.block_diag([S, S]); sp.block_diag((S, D), format="csr"); sp.block_diag([S, S], "csc", T); sp.hstack([S, sp.eye_array(S.shape[0])], format="csr")
sp.bmat([[sp.diags(V * 1.0), S], [None, S]]).sum(axis=X); sp.block_diag([S, S]).diagonal(); sp.vstack([S, S]) + sp.vstack([S, S])
sp.kron(S, S); sp.kron(S, S, format="csr"); sp.kron(S, D, "csc"); sp.kron(D, S, "coo"); sp.kron(sp.eye(2), S).tocsr(); sp.kron(S, S, "bsr")
sp.kron(S, S) @ np.kron(V, V); np.kron(V, V) @ sp.kron(S, S); sp.kron(S, S, "csr").T @ np.kron(D, D); sp.kron(S, S).sum(axis=X)
sp.kron(S, sp.eye(2), "csr") + sp.kron(sp.eye(2), S, "csr"); sp.kron(S, S, "coo").T.tocsr(); sp.kron(S, S).toarray()
S.reshape(1, -1); S.reshape((-1, 1)).tocsr(); S.reshape(-1, 2, order="F").tocsc(); S.reshape((2, -1), copy=True); S.reshape(S.shape[::-1])
S.reshape(-1, 2).sum(axis=X); S.reshape(2, -1, order="F").tocsr(); S.reshape(-1); S.reshape(-1, 2).toarray(); D.reshape(-1, 2); np.kron(D, D)
np.concatenate([V, V]); np.hstack((V, V, V)) * C; np.vstack([V, V]).sum(axis=X); np.vstack([D, V]) + C; np.hstack([D, D]); np.concatenate((D, D), axis=X) - C
np.cumsum(V); (V * V).cumsum(); np.cumsum(S @ V); np.cumsum(D + D, axis=X); (D > 0).cumsum(X); np.cumsum(-D); abs(V).cumsum(dtype=T)
(S @ S).multiply(S); (S * 50).sum(axis=X); (V * 50).sum(); (S * 0.5).astype(T); S.multiply(D @ D.T); S.multiply(D @ D); (S @ S.T).diagonal(); (D @ D.T)[I, I]
V + V; V * V; V - C; C * V; D + V; D * D; D * V[:, None]; D @ V; V @ V; D @ D.T; D.T @ D; V[:, None] - V; np.outer(V, V); D.dot(V)
np.maximum(V, C); np.minimum(D, V); np.where(V > 0, V, C); np.where(D, 1, D); np.clip(D, -1, 2); V > V; D == C; V // 2; D % 3
~(V > 0); (V > 0) & (V < 2); V ** 2; abs(D); -V; np.sign(V); D.T; D.real; V.astype(T); D.copy(); np.asarray(D); np.asmatrix(D)
D.sum(axis=X); D.sum(X, keepdims=True); V.sum(); D.max(axis=X); V.min(); V.argmax(); D.argmin(axis=X); D.argmax(); (D > 0).any(axis=X)
np.count_nonzero(D, axis=X); np.add.reduce(D); np.maximum.reduce(D, axis=X); np.subtract.outer(V, V); np.tril(D); np.trace(D); D.diagonal()
V[I]; D[I]; D[:, I]; D[I, I]; V[L]; D[L, L]; D[1]; D[:, 0]; V[V > 0]; V[-1]; V[None]; D.ravel(); V.reshape(1, -1); D.squeeze(); np.sort(V)
np.einsum("ij,ij->i", D, D); np.einsum("ij,j", D, V); np.einsum("ii", D); np.einsum("ij,kj->ik", D, D); len(V); sum([S, S])
""".replace("\n", ";")
# Their values depend on how entries are stored, which only canonical operands decide.
STORED = "S.nnz; S.getnnz(axis=X); np.diff(S.indptr); S.data.sum(); S.nonzero()[0].sum(); V[S.indices].sum(); S.tocoo().row.sum()"
ROUNDING = """
S.mean(); S.mean(axis=X); D.mean(axis=X); S.tanh(); abs(S).sqrt(); abs(S).log1p(); np.sin(S); S / 3; S / (abs(V) + 1)[:, None]
sp.linalg.norm(S); sp.linalg.norm(S, axis=X); sp.linalg.norm(S, 1); sp.linalg.norm(S, np.inf, axis=X); np.linalg.norm(V)
np.linalg.norm(D, axis=X); np.linalg.norm(D, ord=1); np.tanh(V); np.arctan(D); V / (abs(V) + 1); (abs(V) + 1) ** -0.5; abs(S).power(1.5)
sp.linalg.spsolve_triangular(sp.tril(S, -1) + 4 * sp.eye_array(S.shape[0]), V); sp.linalg.spsolve_triangular(S, V, unit_diagonal=True)
sp.linalg.spsolve_triangular(sp.triu(S), D, lower=False, unit_diagonal=True); sp.linalg.spsolve_triangular(sp.tril(S, format="csr"), V - S @ V)
sp.linalg.spsolve_triangular(sp.triu(S, format="csc"), D, False, True, True); sp.linalg.spsolve_triangular(S, D, overwrite_A=True, unit_diagonal=True)
""".replace("\n", ";")
AFTER_ROUNDING = "S @ V; S @ D; C * S; S.T; S.tocsr(); S.toarray(); S.sum(axis=X); V + V; C * V; D * V[:, None]; S.multiply(V); V.sum(); S[I]"
WRITES = """
V += V; V -= C * V; V *= C; D += V; D *= D; V[L] = C; V[V > 0] = C; D[D < 0] = 0; V[I] += 1; D[1] = C; V[:] = V; D.T[0] += C
S *= 2; S += S; S.data *= 2; S.data = @.data * 2; S.data[@.data < 0] = 0; S.eliminate_zeros(); S.data[:] = 1; S.setdiag(1)
V.sort(); np.add(V, 1, out=V); np.negative(V, V); V.fill(1); np.fill_diagonal(D, 0); S.sort_indices(); D += S @ D; V += S @ V
D += C * S; D -= S @ S; D *= S; S *= np.array(2); np.multiply(V, 2, V); np.clip(V, 0, 1, V); S.indices[:] = 0
""".replace("\n", ";")
_HOLE = re.compile(r"\b[SDVCXILT]\b(?<!\.T)")
_DTYPES = ("float64", "float64", "float64", "float32", "int64", "int16", "int8", "complex128", "bool")
_SCOPE = {"np": np, "sp": sp}


@dataclass
class Program:
    source: str
    arguments: dict
    is_large: bool  # whether its dense arrays count as large


def _templates(text):
    return [part.strip() for part in text.split(";") if part.strip()]


def _arguments(rng):
    numbers, n = np.random.default_rng(rng.randrange(2**32)), rng.choice((3, 4, 5, 5))
    usual, family = rng.choice(_DTYPES), rng.choice(("array", "array", "matrix"))

    non_finite = rng.choice((0, 0, 0, 0.4))

    def values(*shape, density=1.0):
        dtype = usual if rng.random() < 0.8 else rng.choice(_DTYPES)
        drawn = numbers.integers(-3, 4, shape) * (numbers.random(shape) < density)
        drawn = (drawn * (1 + 1j) if dtype == "complex128" else drawn).astype(dtype)
        if drawn.dtype.kind == "f" and rng.random() < non_finite:
            drawn.flat[rng.randrange(drawn.size)] = rng.choice((np.inf, np.nan))
        return drawn

    def sparse(columns):
        matrix = getattr(sp, f"{rng.choice(('csr', 'csr', 'csr', 'csc', 'coo'))}_{family}")(
            values(n, columns, density=0.5)
        )
        if matrix.nnz and matrix.dtype != bool and rng.random() < 0.2:
            matrix.data[0] = 0
        if matrix.format != "coo" and rng.random() < 0.1:
            matrix.indices = numbers.integers(0, matrix.shape[matrix.format == "csr"], matrix.nnz, dtype=np.int32)
            return type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
        return matrix

    found = {"A": sparse(n), "B": sparse(rng.choice((n, n, n, n + 1, 1))), "x": values(n), "y": values(n)}
    found |= {"U": values(n, rng.choice((n, n, 2, 1))), "W": np.asfortranarray(values(n, n))}
    if rng.random() < 0.1:
        found["y"] = found["x"]
    return found | {
        "rows": numbers.integers(-1, n, rng.choice((n, 2))),
        "c": rng.choice((2, -1, 0.5, np.float32(2), 0)),
    }


def _role(value):
    if sp.issparse(value):
        return "S"
    return {1: "V", 2: "D"}.get(value.ndim) if isinstance(value, np.ndarray) else None


def _filled(template, rng, scope, rounded):
    def fill(match):
        hole = match[0]
        if hole in "SDV":
            names = [name for name, value in scope.items() if _role(value) == hole and name != "rows"]
            names = [name for name in names if template in AFTER_ROUNDING or name not in rounded] or ["missing"]
            return names[-1] if rng.random() < 0.5 else rng.choice(names)
        choices = {"C": ("c", "2", "-1", "0.5"), "X": ("0", "1", "-1"), "I": ("rows", "rows", "[1, 0]")}
        choices |= {"L": ("1:", ":2", "::2", "::-1", "1:3"), "T": ("float", "np.float32", "int", "bool", "complex")}
        return rng.choice(choices[hole])

    line = _HOLE.sub(fill, template)
    return line.replace("@.", line.partition(".")[0] + ".")  # the same matrix again


def _dense(value):
    return value.toarray() if sp.issparse(value) else np.asarray(value)


def _largest(values):
    return np.abs(values[np.isfinite(values)] * 1).max(initial=1)


def draw(seed):
    rng = random.Random(seed)
    arguments, lines, rounded = _arguments(rng), [], set()
    scope = copy.deepcopy(arguments)
    groups = [_templates(text) for text in (EXACT, WRITES, ROUNDING, AFTER_ROUNDING, STORED)]
    for _ in range(40):
        if len(lines) >= seed % 7 + 1:
            break
        group = rng.choices(groups, (12, 3, 1, 2, 1))[0]
        text, name = _filled(rng.choice(group), rng, scope, rounded), f"v{len(lines)}"
        line = text if group is groups[1] else f"{name} = {text}"
        if group is groups[1] and ".data" in line and getattr(scope.get(line.partition(".")[0]), "format", "") == "lil":
            continue  # its data are lists; with other lengths, they make SciPy overrun its buffers
        trial = copy.deepcopy(arguments)
        try:
            with warnings.catch_warnings(action="ignore"):
                exec("\n".join([*lines, line]), dict(_SCOPE), trial)
                is_modest = all(_largest(_dense(value)) < 1000 for value in trial.values())
                # A view's `eliminate_zeros` leaves a matrix with spare entries, for which SciPy reads stray memory.
                is_modest &= all(v.indptr[-1] == len(v.indices) for v in trial.values() if hasattr(v, "indptr"))
        except Exception:
            continue
        if is_modest:
            lines.append(line)
            scope = trial
            if group is groups[2] or rounded & set(re.findall(r"\w+", text)):
                rounded.add(name)
    made = [name for name in scope if name not in arguments]
    results = [name for name in made if name == made[-1] or rng.random() < 0.25]
    body = "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(results)}"])
    return Program(f"def program({', '.join(arguments)}):\n{body}", arguments, rng.random() < 0.7)


def assert_alike(found, expected):
    """The same class, format, shape, dtype and values, and no more stored entries."""
    assert type(found) is type(expected), f"{type(found)} for {type(expected)}"
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif expected is None or isinstance(expected, str):
        assert found == expected
    else:
        ours, theirs = _dense(found), _dense(expected)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if type(expected) is np.ndarray and expected.ndim == 2 and expected.flags.forc and found.flags.forc:
            assert found.flags.fnc == expected.flags.fnc, "another order in memory"
        np.testing.assert_allclose(
            ours + 0, theirs + 0, rtol=0, atol=2e-5 * _largest(theirs) * (theirs.dtype.kind in "fc")
        )
        assert not sp.issparse(expected) or found.nnz <= expected.nnz, f"{found.nnz} entries for {expected.nnz}"


def all_large():
    """Let tiny arrays be treated as large ones are."""
    return mock.patch.object(estimates, "LARGE", 1)


def check(program, jitted=False):
    scope = dict(_SCOPE)
    exec(program.source, scope)
    ours, theirs = copy.deepcopy(program.arguments), copy.deepcopy(program.arguments)
    scale = all_large() if program.is_large else contextlib.nullcontext()
    try:
        with scale, contextlib.nullcontext() if jitted else unjitted(), warnings.catch_warnings(action="ignore"):
            assert_alike(ns.jit(scope["program"])(**ours), scope["program"](**theirs))
        assert_alike(ours, theirs)
    except Exception as error:
        kinds = {
            name: f"{type(v).__name__} {np.shape(v)} {getattr(v, 'dtype', v)}" for name, v in program.arguments.items()
        }
        used = {
            name: kind for name, kind in kinds.items() if re.search(rf"\b{name}\b", program.source.partition(":")[2])
        }
        error.add_note(f"{program.source}{used}")
        raise


def operands(family=sp.csr_array, n=6):
    """Some arguments, by the names that the tests of `ns.jit` give their parameters."""
    rng = np.random.default_rng(0)
    A, B = (family(rng.integers(-4, 5, (n, n)) * (rng.random((n, n)) < 0.5) * 1.0) for _ in "AB")
    return {
        "A": A,
        "B": B,
        "x": rng.random(n),
        "y": rng.random(n),
        "U": rng.random((n, 3)),
        "rows": np.array([4, 0, 4]),
    }


def function_of(body):
    scope = dict(_SCOPE)
    *statements, last = body.split("; ")
    exec(f"def program(A, B, x, y, U, rows): {'; '.join([*statements, f'return {last}'])}", scope)
    return scope["program"]


def assert_same(function, strict=False, **changed):
    """Two jitted calls give what the plain ones do, and leave the same arguments. Returns the first's explanation."""
    given = operands() | changed
    args = [given[name] for name in inspect.signature(function).parameters if name in given]
    fast = ns.jit(function, strict=strict)
    for _ in range(2):
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        with np.errstate(all="ignore"):
            assert_alike(fast(*ours), function(*theirs))
        assert_alike(ours, theirs)
    with np.errstate(all="ignore"):
        return fast.explain(*args)
