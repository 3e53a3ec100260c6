"""The only code that knows earlier storage formats.

Upgrades run in memory on load, so a read-only database opens like any other.

| Module            | Upgrades                                    | Add a step when               |
| ----------------- | ------------------------------------------- | ----------------------------- |
| `definitions`     | a study's definition JSON                   | a key is renamed or removed   |
| `parts`           | the arrays of a study or of a model file    | a part's arrays change        |
| `model_files`     | a model file's header and parts             | the model file format changes |
| `model_versions`  | which trials must be scored again           | a trial's score can change    |
| `schemas`         | data stored before schemas were             |                               |
| `unsigned_trials` | trials written before signatures            |                               |
| `data_files`      | studies stored before file fingerprints     |                               |

Study formats:

1. The first release.
2. The definition stores the score's direction, and no typical distances.
3. The part "schema" is stored, and splits store a training mask per fold.

Model file formats:

1. The first release with `hpo save`.
2. The part "schema" is stored.
"""
