import contextlib
import os
import shlex
import shutil
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext import Agent
from agent_ext.errors import Refused, ToolError
from agent_ext.tools import git_arguments
from agent_ext.tools.git import git
from agent_ext.workspace import Workspace
from tests.model_server import Reply

pytestmark = pytest.mark.needs("git")

UNSEEN = [".env", "src/.keys/a", "private/db", "vault/a.txt", "src/b.pem"]
READS = [
    *("status", "diff", "diff --cached HEAD~1", "log -p --all", "show", "show HEAD~1:a.txt", "blame a.txt"),
    *("ls-files -m -o", "branch -avv", "tag -n", "stash list", "stash show -p", "reflog -3", "shortlog -s"),
    *("describe --always", "rev-parse --abbrev-ref HEAD", "merge-base HEAD HEAD~1", "rev-list --count HEAD"),
]


def sh(directory, script):
    return subprocess.run(
        ["sh", "-ec", script], cwd=directory, check=True, capture_output=True, text=True
    ).stdout


def write(root, version):
    for name in ["a.txt", "src/b.py", *UNSEEN]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{'classified' if name in UNSEEN else 'open'} {version}\n")


def make(top, *places):
    """Two commits, a stash, and changes on top."""
    steps = [
        "git init -qb main; git add -A; git commit -m one",
        "git commit -am two; git tag v1",
        "git stash",
        ":",
    ]
    for version, step in enumerate(steps, 1):
        for place in places:
            write(place, version)
        sh(top, step)


def snapshot(top):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in top.rglob("*") if p.is_file()}


@pytest.fixture(autouse=True)
def identity(home, monkeypatch):
    (home / "gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def repository(root):
    make(root, root)
    return root


@pytest.fixture
def run(context):
    async def run(line, **more):
        return (await git.run(context, git.parse({"args": shlex.split(line), **more}))).text

    return run


@pytest.fixture
def action(describe):
    return lambda line, **more: describe(git, args=shlex.split(line), **more)


async def test_reading_calls_answer_as_git_does(repository, run, action):
    sh(repository, "git commit -qm hidden .env; git commit -q --allow-empty -m empty; git branch old HEAD~2")
    for line in (
        *("log --oneline", "log -2 --graph --format=%s", "log old..main", "diff -U0 HEAD~3 -- a.txt"),
        *(
            "show v1:src/b.py",
            "show :a.txt",
            "blame -L 1,1 v1 -- a.txt",
            "branch --contains old",
            "tag -l 'v*'",
        ),
        *("status -sb a.txt", "log --follow --oneline a.txt", "stash list", "reflog -2", "diff '*.py'"),
    ):
        assert await run(line) == sh(repository, f"git {line}").rstrip("\n")
        assert (await action(line)).effects == {"read"}
    assert "empty" in await run("show") and "left out" in await run("status")
    assert await run("ls-files b.py", working_dir="src") == "b.py"


@pytest.mark.parametrize(
    "line",
    [
        *("", "push", "fetch", "config a.b c", "remote -v", "-c a=b status", "-C .. log", "cat-file -p HEAD"),
        *("diff --output=x", "diff --outp=x", "diff --no-index a b", "diff --ext-diff", "diff -Oa.txt"),
        *("log --full-diff", "log -L1,2:.env", "log -p --follow a.txt", "log --show-signature", "status -v"),
        *(
            "blame --contents .env a.txt",
            "blame -L/open/ a.txt",
            "commit -F .env",
            "rebase -x id",
            "tag -v v1",
        ),
        *("add --pathspec-from-file=.env", "diff -- :/", "diff -- ..", "show HEAD:../x", "log -p-output=x"),
        *("diff -- private", "show HEAD:private/db", "stash list -p", "branch --edit-description", "log -n"),
    ],
)
async def test_what_is_not_listed_is_refused(root, action, line):
    sh(root, "git init -q; touch a.txt")
    with pytest.raises(ToolError):
        await action(line)


@given(
    st.sampled_from([*git_arguments.READING, *git_arguments.CHANGING]),
    st.lists(
        st.sampled_from(["-m", "-S", "-n", "-am", "-U", "--grep", "--output=x", "--", "", "-", "a", "-p"])
    ),
)
def test_git_is_told_exactly_the_options_that_were_checked(name, words):
    with contextlib.suppress(ToolError):
        parsed = git_arguments.parse([*name.split(), *words])
        assert not any(word.startswith("-") and word != "-" for word in parsed.operands)
        assert git_arguments.parse([*name.split(), *parsed.spelled()]).options == parsed.options


async def test_a_hostile_repository_runs_nothing_and_reading_writes_nothing(
    repository, context, run, tmp_path
):
    trap = tmp_path / "trap"
    trap.write_text(f'#!/bin/sh\necho "$0 $*" >> {tmp_path}/ran\n')
    trap.chmod(0o755)
    keys = "core.fsmonitor core.pager pager.log diff.external diff.x.textconv diff.x.command filter.x.clean"
    keys += " filter.x.smudge gpg.program core.alternateRefsCommand remote.origin.uploadpack"
    arm = "".join(f"git config {key} {trap}\n" for key in keys.split())
    arm += f"echo '* diff=x filter=x' > .gitattributes; ln -s {trap} .git/hooks/post-index-change\n"
    signature = r"s/^committer.*/&\ngpgsig -----BEGIN PGP SIGNATURE-----\n -----END PGP SIGNATURE-----/"
    sh(
        repository,
        f"""git init -q sub; (cd sub; echo a > a; git add a; git commit -m a; echo b > a); git add sub
        git cat-file commit HEAD | sed '{signature}' | git hash-object -wt commit --stdin >signed
        git update-ref HEAD $(cat signed)
        git checkout src/b.py; touch -d 2001-01-01 src/b.py
        git rev-parse HEAD~1:src/b.py | sed 's,..,.git/objects/&/,' | xargs rm -f
        git config remote.origin.url {tmp_path}; git config remote.origin.promisor true
        git config log.showSignature true; git config diff.submodule diff; git config format.pretty %G?
        git config blame.ignoreRevsFile .env; git config core.attributesFile .env
        printf '[submodule "sub"]\\npath = sub\\nignore = none\\n' > .gitmodules
        {arm} cd sub; {arm}""",
    )
    context.run.workspace = replace(context.workspace, barred=("vault", "*.pem"))
    before = snapshot(repository)
    for line in [*READS, "log --format=%G?%GG", "show HEAD~1:src/b.py"]:
        assert "classified" not in await run(line)
    assert "+open 4" in await run("diff")
    assert not (tmp_path / "ran").exists() and snapshot(repository) == before
    sh(repository, "git diff || :")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("where", ["the repository", "a subfolder", "its parent"])
async def test_no_route_shows_a_hidden_protected_or_outside_file(root, context, run, where):
    here = root / ".odd [name]*" if where == "a subfolder" else root
    make(root, root, here)
    workspace = root.parent if where == "its parent" else here
    vault = "workspace/vault" if where == "its parent" else "/vault"
    context.run.workspace = Workspace(workspace, (here / "private",), barred=(vault,), veiled=("*.pem",))
    sh(
        root,
        "echo classified > beside; git add -A; git commit -m three" if here != root else "git commit -am 3",
    )
    write(here, "side")
    sh(root, "git switch -c side v1 -m || :; git add -A; git commit -m side; git merge main || :")
    write(here, "merged")
    sh(root, "git commit -am merge; git tag blob HEAD:.env; git tag tree HEAD:src/.keys")
    write(here, "last")
    blob, tree = sh(root, "git rev-parse blob tree").split()
    shown = ""
    for line in [
        *("diff", "log -p --all", "show", "stash show -p", "status -s --ignored", "ls-files", "ls-files src"),
        *("diff v1 -- '*' '[.]env'", "diff src", "show v1 -- src", "log -p", "diff --stat v1"),
        *(f"show {blob}", "show blob", f"diff {tree} HEAD", "show tree:a", "show HEAD:src", "show HEAD:"),
        *(
            "diff HEAD:.env v1:.env --",
            "show HEAD^{tree}",
            "diff blob..blob",
            "show HEAD:beside",
            "diff 'v*'",
        ),
        *("show HEAD:vault/a.txt", "blame vault/a.txt", "blame tree -- a"),
    ]:
        with contextlib.suppress(ToolError):
            text = await run(line, working_dir=str(here))
            assert not any(word in text for word in ("classified", ".keys", "b.pem", "private/")), line
            shown += text
    assert all(text in shown for text in ("+open last", "+open 1", "++open merged", "+++ b/src/b.py"))


async def test_a_hidden_path_is_shown_only_where_the_gate_is_told_of_it(repository, context, run, action):
    for line in ("diff .env", "show HEAD:.env", "show :0:./src/../.env", "blame .env", "log -p -- src/.keys"):
        assert any(map(context.workspace.hides, (await action(line)).reads))
        assert "classified" in await run(line)
    with pytest.raises(ToolError, match="call of their own"):
        await action("diff .env src")
    sh(repository, "rm .env; ln -s a.txt .env; mv src .src; ln -s .src src; ln -s .. up")
    assert repository / ".env" in (await action("show HEAD:.env")).reads
    assert repository / ".src/b.py" in (await action("blame src/b.py")).reads
    with pytest.raises(Refused):
        await action("blame -- up/x")


@pytest.mark.parametrize(
    "link",
    [
        "echo gitdir: ../other/.git > .git",
        "ln -s ../other/.git .git",
        "git init -q; echo $PWD/../other/.git/objects > .git/objects/info/alternates",
        "git init -q; echo ../../other/.git > .git/commondir",
        "git init -q; ln -s ../../other/.env .git/shallow",
    ],
)
async def test_a_repository_that_leads_to_another_asks(root, action, link):
    sh(root.parent, "git init -q other; touch other/.env")
    sh(root, link)
    found = await action("log")
    assert root / ".git" in found.reads and "elsewhere" in found.note


async def test_linked_work_trees_and_submodules_read_unasked(root, run, action):
    make(root.parent / "main", root.parent / "main")
    sh(root.parent / "main", f"git worktree add -q {root} -b linked")
    sh(root, "git -c protocol.file.allow=always submodule add -q ../main sub; echo new > a.txt")
    assert (await run("status -sb")).startswith("## linked\n M a.txt\nA  sub")
    assert await run("log --format=%s", working_dir="sub") == "two\none"
    assert (await action("log")).reads == (root,)
    assert (await action("log", working_dir="sub")).reads == (root / "sub",)


async def test_neither_a_bare_repository_nor_a_configured_work_tree_is_followed(repository, run, tmp_path):
    write(tmp_path / "outside", "elsewhere")
    sh(repository, f"git config core.worktree {tmp_path}/outside")
    assert "+open 4" in await run("diff")
    (repository / ".git").rename(repository / "bare")
    with pytest.raises(ToolError, match="no git repository"):
        await run("log", working_dir="bare")


async def test_part_of_a_private_key_is_not_shown(root, run):
    body = "".join(f"MIIEv{n:059}\n" for n in range(9))
    (root / "id").write_text(f"-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----\n")
    sh(root, "git init -q; git add id; git commit -m key; sed -i.old 6d id")
    for line in ("diff", "diff -U0", "blame -L 3,4 id", "show HEAD:id"):
        assert "MIIE" not in await run(line)


async def test_a_day_of_work(root, run):
    (root / "a").write_text("one\n")
    for line in (
        "init -b main",
        "add -A",
        "commit -m '-first'",
        "switch -c topic",
        "mv a b",
        "commit -am moved",
    ):
        assert (await run(line)).endswith("[Exit status 0]"), line
    (root / "b").write_text("two\n")
    for line in (
        *("stash", "checkout main", "merge --no-ff topic", "tag -a v1 -m v1", "branch -d topic", "stash pop"),
        *("restore b", "revert -m 1 HEAD", "reset --hard HEAD~1", "checkout -b b", "rm b", "reset b --"),
        *("checkout -- b", "clean -fd", "switch -", "rebase main"),
    ):
        assert (await run(line)).endswith("[Exit status 0]"), line
    assert await run("log --format=%s --topo-order") == "Merge branch 'topic'\nmoved\n-first"
    assert sorted(os.listdir(root)) == [".git", "b"]


async def test_changes_ask_and_destructive_ones_are_marked(repository, action):
    shutil.rmtree(repository / "private")
    safe = ["commit -m x", "add a.txt", "branch new", "tag v2", "stash", "checkout main", "restore -S a.txt"]
    destructive = ["reset --hard", "clean -f", "checkout a.txt", "restore .", "stash drop", "branch -D x"]
    for line in safe + destructive:
        found = await action(line)
        assert (found.effects, found.writes) == ({"write", "execute"}, ())
        assert "hooks" in found.note and "can't undo" in found.note
        assert bool(found.danger) == (line in destructive)


def test_through_the_gate_reading_is_free_and_a_grant_covers_nothing_destructive(repository, model):
    lines, asked = ["log", "add a.txt", "commit -m three", "reset --hard", "show HEAD:.env"], []
    model.script(Reply(calls=[("git", {"args": line.split()}) for line in lines]), "Done.")

    def approve(request):
        asked.append(request.preview)
        return "session" if len(asked) == 1 else False

    with Agent(workspace=repository, tools=["git"], approve=approve) as agent:
        agent.run("go")
    assert asked == ["git add -- ./a.txt", "git reset --hard", "git show HEAD:.env"]
    assert b"classified" not in model.bodies[-1] and "three" in sh(repository, "git log -1")


async def test_sweeping_changes_keep_to_the_workspace_and_off_protected_paths(repository, context, run):
    for line in ("clean -fdx", "add -A", "add '*'", "stash -u", "rm -r ."):
        with pytest.raises(Refused, match="private"):
            await run(line)
    context.run.workspace = Workspace(repository / "src")
    await run("add -A")
    assert all(name.startswith("src/") for name in sh(repository, "git diff --cached --name-only").split())
