"""Stages, rounds and transactions: which pattern is tried where, and which match wins."""

import itertools
import os
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone._errors import NoMatch, one_line
from onnxhone._graph import acceptance
from onnxhone._graph.builder import Builder
from onnxhone._graph.commit import Change, commit
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import InvalidRewriteError, UnsupportedError
from onnxhone._graph.queries import Graph
from onnxhone._model.io.carried import model_extras
from onnxhone._model.io.traversal import describe, label
from onnxhone._model.operators.signatures import NEWEST_OPSET
from onnxhone._rewrite import quantizers
from onnxhone._rewrite.index import Index
from onnxhone._rewrite.packs.selection import Entry, Selection
from onnxhone._rewrite.patterns.prefilter import Outlines
from onnxhone._rewrite.patterns.protocol import MatchResult, Miss, Priority, heeds_profit, listener
from onnxhone._rewrite.record import Conflict
from onnxhone._rewrite.run import Run
from onnxhone._rewrite.runaway import Runaways
from onnxhone._rewrite.steps import Steps
from onnxhone.dims._algebra import TooComplexError

_GIVING_UP = (NoMatch, TooComplexError)
_CORE_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"


class Match(NamedTuple):
    entry: Entry
    root: ir.Node
    result: MatchResult


class Scheduler:
    def __init__(self, editor: Editor, selection: Selection, run: Run) -> None:
        self._editor, self._run, self._g = editor, run, Graph(editor)
        self._selection, self._steps = selection, Steps(editor, run, selection.steps)
        self._rank = {entry: rank for rank, entry in enumerate(selection.patterns)}
        self._tallies = {entry: run.tally(entry.pack, entry.name) for entry in selection.patterns}
        self._watched = {entry for entry in selection.patterns if run.watcher.watches(entry)}
        self._heard = self._watched  # Those whose reasons for not matching are wanted.
        self._runaways, self._stopped = Runaways(editor.position, selection.patterns), set[Entry]()
        self._outlines, self._indices = Outlines(self._g), dict[Hashable, Index]()
        self._blames, model = True, editor.model
        # A model with a runtime's own operators is not portable in any case.
        is_tied = any(n.domain and not editor.inference.is_standard(n) for n in editor.position)
        self._opset_chosen = model_extras(model).opset_chosen or (is_tied and not model.functions)
        self._avoided: dict[ir.Node, Entry] = {}  # What would fire if the opset had been chosen.

    def run(self, entries: Sequence[Entry], afresh: bool = True) -> None:
        """Apply these patterns and the core steps until nothing changes.

        Unless it starts `afresh`, it follows a run of this scheduler, and keeps to what that knew.
        """
        editor, run = self._editor, self._run
        inferred_at = self._start_over() if afresh else editor.version
        active, quiet = self._index([]), True
        for stage in sorted({entry.item.priority for entry in entries}):
            joining = self._index([e for e in entries if e.item.priority == stage])
            matches = self._survey(joining)
            # Lower stages must be quiet first, but a sweep to prove it is wasted if nothing waits.
            if matches and not quiet:
                while self._converge(self._survey(active), active):
                    matches = []
                matches, quiet = matches or self._survey(joining), True
            active = self._index([e for e in entries if e.item.priority <= stage])
            quiet = not self._converge(matches, active) and quiet
        if not afresh:
            while not quiet:
                quiet = not self._converge(self._survey(active), active)
            if editor.version != inferred_at:
                editor.sort()
            return
        # The last sweep starts from fresh inference, as a later run on the result would.
        while editor.version != inferred_at and not run.stopped:
            editor.sort()
            inferred_at = self._start_over()
            self._converge(self._survey(active), active)
        if editor.version != inferred_at:
            editor.sort()
            editor.inference.refresh()

    def held_back(self) -> dict[int, Counter[str]]:
        """For each opset that may be asked for, the patterns that would match, and how often."""
        found = defaultdict[int, Counter[str]](Counter)
        opset, heard = self._g.main_opset, self._heard
        waiting = [
            entry
            for entry in self._selection.patterns
            if entry.item.min_opset > opset and entry.item.priority < Priority.NARROW
        ]
        self._blames, self._heard = False, set()  # At this opset, their faults mean nothing.
        for match in self._survey(self._index(waiting)):
            found[match.entry.item.min_opset][match.entry.name] += 1
        self._blames, self._heard = True, heard
        for root, entry in self._avoided.items():
            if root in self._editor.position:
                found[opset][entry.name] += 1
        return found

    def _index(self, entries: Sequence[Entry]) -> Index:
        key = tuple(entries), self._blames
        if key not in self._indices:
            self._indices[key] = Index(entries, self._heard, self._outlines)
        return self._indices[key]

    def _start_over(self) -> int:
        editor = self._editor
        editor.inference.refresh()
        editor.holders.clear()
        version = editor.version
        for graph in reversed(editor.graphs()):
            editor.new_constants += reversed(list(graph.initializers.values()))
        for node in editor.position:
            editor.enqueue(node)
        self._steps.settle()
        return version

    def _survey(self, index: Index) -> list[Match]:
        """A sweep: the matches of some patterns in the whole graph."""
        return self._collect(self._g.nodes(), index)

    def _converge(self, matches: list[Match], active: Index) -> bool:
        """Apply matches, then those near the changes, and so on. Says whether anything changed."""
        editor, version = self._editor, self._editor.version
        while matches and not self._run.stopped:
            editor.dirty.clear()
            self._apply_all(matches)
            self._steps.settle()
            near = filter(editor.position.__contains__, editor.dirty)
            matches = self._collect(sorted(near, key=editor.position.__getitem__), active)
        return editor.version != version

    def _collect(self, nodes: Iterable[ir.Node], index: Index) -> list[Match]:
        g, matches = self._g, []
        earlier = defaultdict[Entry, list[MatchResult]](list)
        too_new = g.main_opset > NEWEST_OPSET
        for node in () if self._run.stopped else nodes:
            if too_new and not node.domain:
                continue
            for entry in index.candidates(node):
                if (match := self._match(entry, node, earlier[entry])) is not None:
                    matches.append(match)
                    earlier[entry].append(match.result)
        return matches

    def _match(self, entry: Entry, node: ir.Node, earlier: list[MatchResult]) -> Match | None:
        if entry in self._stopped:
            return None
        self._g._scope = node.graph  # type: ignore[assignment]
        watched, start = entry in self._heard, time.perf_counter()
        token = listener.set(lambda miss: self._hear(entry, node, miss)) if watched else None
        try:
            result = entry.item.match(self._g, node, earlier)
        except _GIVING_UP as error:
            self._missed(entry, node, error)
            return None
        except Exception as error:
            self._blame(entry, f"raised on {describe(node)}: {one_line(error)}")
            return None
        finally:
            if token is not None:
                listener.reset(token)
            self._tallies[entry].seconds += time.perf_counter() - start
        if result is None:
            return None
        if not isinstance(result, MatchResult):
            self._blame(entry, f"gave {result!r} on {describe(node)}, not a MatchResult or None")
        elif any(found is not None and found.graph is not node.graph for found in result.nodes):
            self._blame(entry, f"matched across scopes at {describe(node)}")
        else:
            return Match(entry, node, result)
        return None

    def _apply_all(self, matches: list[Match]) -> None:
        editor, run = self._editor, self._run
        position, rank = editor.position, self._rank
        matches.sort(
            key=lambda m: (
                m.entry.item.priority,
                -m.result.benefit,
                position[m.root],
                rank[m.entry],
            )
        )
        winners: dict[ir.Node, Match] = {}
        applied = defaultdict[Entry, list[MatchResult]](list)
        for match in matches:
            if run.stopped:
                return
            entry, root = match.entry, match.root
            nodes = [root, *filter(None, match.result.nodes)]
            if (
                winner := next((winners[node] for node in nodes if node in winners), None)
            ) is not None:
                run.report.conflicts.append(Conflict(label(root), str(entry), str(winner.entry)))
                editor.dirty[root] = None
                continue
            current: Match | None = match
            if root not in position or entry in self._stopped:
                continue
            if any(node in editor.dirty or node not in position for node in nodes):
                current = self._match(entry, root, applied[entry])
            if current is None or self._apply(current) is None:
                continue
            applied[entry].append(current.result)
            gone = itertools.chain(filter(None, current.result.nodes), [root])
            winners.update((node, current) for node in gone if node not in position)

    def _apply(self, match: Match) -> Change | None:
        entry, root, result = match
        tally, start = self._tallies[entry], time.perf_counter()
        builder = Builder(self._editor, root, f"pattern {entry}")
        name, first = label(root), next(iter(root.outputs), None)
        try:
            try:
                _take(builder, root, result.apply(builder, *result.nodes))
            except (*_GIVING_UP, InvalidRewriteError):
                raise
            except Exception as error:
                raise InvalidRewriteError(f"it raised {one_line(error)}") from error
            nodes = list(dict.fromkeys(filter(None, result.nodes)))

            def accept(change: Change) -> None:
                touched = [*nodes, *(old.producer() for old in builder._replacements)]
                quantizers.check(entry.item, touched, change)
                self._accept(match, builder, change)

            change = commit(
                builder,
                nodes,
                result.only_if_smaller and heeds_profit(),
                demanded=entry.item.priority >= Priority.LOWER,
                accept=accept,
            )
        except _GIVING_UP as error:
            self._missed(entry, root, error, result)
            return None
        except InvalidRewriteError as error:
            if entry.item.priority < Priority.LOWER or not isinstance(error, UnsupportedError):
                self._blame(entry, f"was rejected at {describe(root)}: {error}")
            self._missed(entry, root, error, result)
            return None
        finally:
            builder._discard()
            tally.seconds += time.perf_counter() - start
        self._run.record(tally, name, *change)
        tally.identity = tally.identity or entry.item._identity()
        tally.tolerance = entry.item.tolerance
        if (pair := self._runaways.undoing(entry, change)) is not None:
            self._stopped.add(pair[1])
            self._run.complain(
                f"patterns {pair[0]} and {pair[1]} undo each other; {pair[1]} was stopped"
            )
        elif (verdict := self._runaways.note(entry, first, change)) is not None:
            self._stopped.add(entry)
            self._run.complain(f"pattern {entry} {verdict}")
        return change

    def _accept(self, match: Match, g: Builder, change: Change) -> None:
        if target := self._editor.policy.target:
            acceptance.check(target, g, change)
        if advice := self._selection.advice.get(match.entry.pack):
            is_wanted = match.entry in self._selection.asked or self._opset_chosen
            try:
                acceptance.check(advice, g, change, heeds_avoid=not is_wanted)
            except acceptance.AvoidedError:
                self._avoided[match.root] = match.entry
                raise

    def _hear(self, entry: Entry, root: ir.Node, miss: Miss) -> None:
        if entry in self._watched:
            self._run.watcher.missed(root, miss)

    def _blame(self, entry: Entry, fault: str) -> None:
        if self._blames:
            self._run.complain(f"pattern {entry.name!r} of pack {entry.pack!r} {fault}", str(entry))

    def _missed(
        self, entry: Entry, root: ir.Node, error: Exception, result: MatchResult | None = None
    ) -> None:
        if entry not in self._heard:
            return
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(_CORE_FOLDER)]
        location = f"{theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
        size = 0 if result is None else sum(node is not None for node in result.nodes)
        reason = str(error) if result is None else f"it matched, but {error}"
        self._hear(
            entry, root, Miss(root, reason, location, size, size, getattr(error, "remedy", ""))
        )


def _take(builder: Builder, root: ir.Node, returned: Any) -> None:
    """Read what `apply` returned, unless it has already said what replaces what."""
    items = list(returned) if isinstance(returned, list | tuple) else [returned]
    if any(isinstance(item, ir.Node) and item.name is None for item in items):
        raise InvalidRewriteError("a new node must be made by g.make_node")
    if items and all(isinstance(item, ir.Value) for item in items):
        values = items
    elif not builder._replacements and items and isinstance(items[-1], ir.Node):
        values = list(items[-1].outputs)
    else:
        return
    for old, new in zip(root.outputs, values):
        builder.replace(old, new)
