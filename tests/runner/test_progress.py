import io
import sys
from types import SimpleNamespace

from socklab.runner.progress import progress_for_screen


class Screen(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_plain_lines(capsys):
    progress = progress_for_screen()
    progress.advance(2, 10, 75, "a case")
    progress.say("a host said \x1b[31mthis")
    progress.close()
    assert capsys.readouterr().err == "trial 3 of 10, 1:15 left: a case\na host said  [31mthis\n"


def test_a_terminal_gets_one_line_that_fits_and_is_cleared(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")
    progress = progress_for_screen()
    progress.advance(5, 10, 3700, "x" * 100)
    progress.close()
    _, line, last = screen.getvalue().split("\r\x1b[K")
    assert line == "##########---------- trial 6 of 10, 1:01:40 left: xxxxxxxxx"
    assert last == ""


def test_a_notebook_gets_one_display_in_which_labels_stay_text(monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle))
    ipython = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=True),
        display=SimpleNamespace(display=lambda *args, **keys: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    progress_for_screen().advance(1, 4, None, "<script>")
    assert (
        shown[0]["text/html"]
        == '<progress value="0.250"></progress> <code>trial 2 of 4: &lt;script&gt;</code>'
    )
