import gzip

import pytest

from hpo.errors import HpoError
from hpo.io import streams
from tests.data.file_formats import join_notes, load_contents

BASIC = "\n".join(
    line.replace("|", "\t")
    for line in [
        "CATEGORY|COMMON NAME|SCIENTIFIC NAME|OBSERVATION COUNT|LOCALITY ID|TRIP COMMENTS|"
        "SAMPLING EVENT IDENTIFIER|ALL SPECIES REPORTED|APPROVED|GROUP IDENTIFIER|REASON|",
        'species|Mallard|Anas platyrhynchos|2|L1|"wet|S1|1|1|G1||',
        "species|Mallard|Anas platyrhynchos|2|L1||S2|1|1|G1||",
        'species|Osprey|Pandion haliaetus|X|L2|a 5" fish|S3|1|1',
        "domestic|Mallard|Anas platyrhynchos|3|L1||S1|1|1|G1||",
        "spuh|gull sp.|Larinae sp.|9|L1||S1|1|1|G1||",
        "species|Dodo|Raphus cucullatus|1|L2||S3|1|0|||",
        "species|Smew|Mergellus albellus|4|L2||S4|0|1|||",
        "slash|Sora/Virginia Rail|Porzana/Rallus|1|L1||S5|1|1|||",
    ]
)
PERSONAL = """\
Submission ID,Common Name,Scientific Name,Taxonomic Order,Count,Location,All Obs Reported,Comments
S1,Great Egret (American),Ardea alba egretta,1,2,"Pond, north",1
S2,Great Egret,Ardea alba,1,X,Pond,1,"two
lines"
S1,Great Egret,Ardea alba,1,1,"Pond, north",1
S1,Buteo sp.,Buteo sp.,2,1,"Pond, north",1
S1,Lesser/Greater Yellowlegs,Tringa flavipes/melanoleuca,3,1,"Pond, north",1
S2,Carrion x Hooded Crow (hybrid),Corvus corone x cornix,4,1,Pond,1
S2,Mallard (Domestic type),Anas platyrhynchos (Domestic type),5,6,Pond,1
S2,Dark-eyed Junco (Oregon x Pink-sided),Junco hyemalis oreganus x mearnsi,6,1,Pond,1
S1,Mallard,Anas platyrhynchos,5,0,"Pond, north",1
S3,Mallard,Anas platyrhynchos,5,1
"""


@pytest.mark.parametrize("block_size", [1, 150, 10_000])
def test_basic_dataset(tmp_path, monkeypatch, block_size):
    monkeypatch.setattr(streams, "CHARACTERS_PER_BLOCK", block_size)
    data = load_contents(tmp_path, gzip.compress(BASIC.encode()), group="LOCALITY ID")
    assert data.train.ids.tolist() == ["S1", "S3", "S5"]
    assert data.train.columns == ("Mallard", "Osprey")
    assert data.train.values.tolist() == [[5, 0], [0, 1], [0, 0]]
    assert data.train.groups.tolist() == [0, 1, 0]
    for note in (
        "read as 1: 1.",
        "rolled up to their species: 1.",
        "not identified to species: 2.",
        "not approved: 1.",
        "incomplete checklists dropped: 1.",
        "shared checklists merged: 1.",
    ):
        assert note in join_notes(data.notes)


def test_no_test_checklist_is_dropped(tmp_path):
    data = load_contents(tmp_path, BASIC, test=BASIC)
    assert data.test.ids.tolist() == ["S1", "S2", "S3", "S4", "S5"]
    assert data.test.values.tolist() == [[5, 0], [2, 0], [0, 1], [0, 0], [0, 0]]
    assert "lacks: 'Smew'" in join_notes(data.notes)


def test_personal_download(tmp_path):
    train = load_contents(tmp_path, PERSONAL).train
    assert train.ids.tolist() == ["S1", "S2"]
    assert train.columns == ("Dark-eyed Junco", "Great Egret", "Mallard")
    assert train.values.tolist() == [[0, 3, 0], [1, 1, 6]]


def test_scientific_names_match_a_training_set_that_uses_them(tmp_path):
    data = load_contents(
        tmp_path, ",c1,c2\nArdea_alba,1,0\nAnas_platyrhynchos,0,2\n", test=PERSONAL
    )
    assert data.test.values.tolist() == [[3, 0], [1, 6], [0, 1]]


def test_training_needs_a_complete_checklist(tmp_path):
    lines = PERSONAL.splitlines()
    with pytest.raises(HpoError, match="no complete checklist"):
        load_contents(tmp_path, f"{lines[0]}\n{lines[-1]}\n")


def test_copies_of_a_shared_checklist_give_the_union_of_their_species(tmp_path):
    header = "sampling_event_identifier,common_name,observation_count,group_identifier"
    raw = f"{header}\nS1,Tui,2,G1\nS2,Tui,5,G1\nS2,Kea,3,G1\nS3,Kea,1,NA\n"
    merged_by_auk = f'{header},checklist_id\n"S1,S2",Tui,2,G1,G1\nS2,Kea,3,G1,G1\nS3,Kea,1,NA,S3\n'
    for content in (raw, merged_by_auk):
        assert load_contents(tmp_path, content).train.values.tolist() == [[3, 2], [1, 0]]
    assert load_contents(tmp_path, raw, test=merged_by_auk).test.ids.tolist() == ["G1", "S3"]
