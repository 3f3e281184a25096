import ast
import graphlib
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import dap_session
from dap_session.protocol import frame, unframe
from dap_session.transcript import Transcript

MESSAGES = st.lists(st.dictionaries(st.text(), st.text() | st.just("Content-Length: 3\r\n\r\n")))
NOISE = st.sampled_from([b"", b"a stray print\n", b"Content-Length: 4\r\n\r\n{bad", b"Content-Length: 1\r\n\r\n7"])


def in_pieces(whole, size):
    return [whole[start : start + size] for start in range(0, len(whole), size)]


@given(MESSAGES, NOISE, st.booleans(), st.integers(1, 99))
def test_frames_survive_noise_extra_headers_and_any_chunking(messages, noise, has_second_header, size):
    header_end = b"\r\nContent-Type: application/json\r\n\r\n" if has_second_header else b"\r\n\r\n"
    stream = b"".join(noise + frame(message).replace(b"\r\n\r\n", header_end, 1) for message in messages)
    assert list(unframe(in_pieces(stream, size))) == messages


@given(st.lists(st.text("ab é", min_size=1)), st.sampled_from(["\n", "\r\n"]), st.integers(1, 9))
def test_output_is_the_same_lines_however_it_arrives(lines, ending, size):
    transcript = Transcript()
    for piece in in_pieces(ending.join(lines), size):
        transcript.add(piece, "stdout")
    assert transcript.read(0, 5000) == (0, lines)


def test_the_modules_import_one_another_in_no_circle():
    folder, imports = Path(dap_session.__file__).parent, {}
    for path in folder.rglob("*.py"):
        nodes = [
            node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom) and node.level
        ]
        targets = [
            (node, name)
            for node in nodes
            for name in ([node.module] if node.module else [it.name for it in node.names])
        ]
        key = path.parent if path.stem == "__init__" else path.with_suffix("")
        imports[key] = {path.parents[node.level - 1] / name.replace(".", "/") for node, name in targets}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 25
