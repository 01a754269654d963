import numpy as np
import pandas as pd
import pytest

from rlpipe.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")  # as mat-io is imported


def struct(entries, shape=None):
    array = np.empty(len(entries), [(name, object) for name in entries[0]])
    for k, entry in enumerate(entries):
        array[k] = tuple(value if isinstance(value, np.ndarray) else np.atleast_1d(value) for value in entry.values())
    return array.reshape(shape or (1, -1))


def session(first, **more):
    return {"choice": [first, 2.0, 1.0, 2.0], "reward": [0.0, 1.0, 1.0, 0.0], **more}


@pytest.fixture(params=["v7", "v7.3"])
def saved(request, tmp_path):
    from matio import save_to_mat

    def saved(**variables):
        save_to_mat(str(tmp_path / "a.mat"), variables, version=request.param)
        return tmp_path / "a.mat"

    return saved


@pytest.mark.parametrize("sheet", [None, "group.people"])
def test_a_struct_within_a_struct(read, saved, sheet):
    group = struct([{"people": struct([session(1.0), session(2.0)]), "site": "Leiden", "r": np.eye(3)}])
    trials = read(saved(group=group), sheet=sheet, columns={"subject": "_entry"})
    assert trials.table.select("_entry", "choice", "site")[::4].rows() == [(1, 1, "Leiden"), (2, 2, "Leiden")]


def test_sessions_within_subjects_inherit_their_details(read, saved):
    people = [
        {"id": name, "info": struct([{"age": age}]), "days": struct([session(1.0), session(2.0)])}
        for name, age in (("a", 20.0), ("b", 30.0))
    ]
    trials = read(saved(people=struct(people)), columns={"subject": "id", "session": "_entry_2"})
    assert trials.table.select("id", "info.age", "_entry_2")[::4].rows() == [
        ("a", 20, 1),
        ("a", 20, 2),
        ("b", 30, 1),
        ("b", 30, 2),
    ]


def test_subjects_by_sessions_with_a_gap(read, saved):
    gap = {"choice": np.zeros((0, 0)), "reward": np.zeros((0, 0))}
    data = struct([session(1.0), session(2.0), session(2.0), gap], (2, 2))
    coded = read(saved(data=data), columns={"subject": "_entry_1", "session": "_entry_2"}).coded
    assert coded.select("subject", "session", "choice")[::4].rows() == [("1", "1", 0), ("1", "2", 1), ("2", "1", 1)]


def test_a_letter_for_each_trial(read, saved):
    data = struct([session(1.0, subject="anna", cue="ABBA", group="mild")])
    trials = read(saved(data=data), columns={"context": "cue"})
    assert trials.table.select("subject", "cue", "group").rows() == [("anna", cue, "mild") for cue in "ABBA"]
    with pytest.raises(InputError, match="'cue' has neither one value nor one for each trial"):
        read(
            saved(data=struct([{"subject": 1.0, "choice": [1.0] * 20, "reward": [1.0] * 20, "cue": "AB" * 9}])),
            columns={"context": "cue"},
        )


def test_a_table(read, saved):
    table = pd.DataFrame({"subject": ["a", "b"], "choice": pd.Categorical(["left", "right"]), "reward": [0.5, 1.0]})
    coded = read(saved(trials=table), choices=["left", "right"]).coded
    assert coded.select("subject", "choice", "reward").rows() == [("a", 0, 0.5), ("b", 1, 1.0)]


def test_two_structs_of_trials_need_a_choice(read, saved):
    data = struct([session(1.0, subject=1.0)])
    with pytest.raises(InputError, match="Name one as `sheet`"):
        read(saved(practice=data, task=data))


@pytest.mark.parametrize("trials_are_rows", [True, False])
def test_a_matrix_gives_its_columns_in_order(read, saved, trials_are_rows):
    pays = np.array([[1.0, 5.0], [2.0, 6.0], [3.0, 7.0], [4.0, 8.0]])
    data = struct([{"subject": 1.0, "choice": [1.0, 2.0, 1.0, 2.0], "pay": pays if trials_are_rows else pays.T}])
    trials = read(saved(data=data), columns={"reward": ["pay_1", "pay_2"]})
    assert trials.coded["reward"].to_list() == [1, 6, 3, 8]
