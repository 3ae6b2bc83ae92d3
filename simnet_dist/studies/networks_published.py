"""The figures of Belanche's paper, and what is known of those that do not reproduce."""

LEARNERS = ("LogReg", "Multinom", "SVM", "LDA")

# Table 2: rows, learning rows, default accuracy (%), missing (%), inputs and classes.
DATA_SETS = {
    "Pima": (768, 500, 65.1, 10.6, 8, 2),
    "Horse Colic-23": (363, 295, 61.4, 25.6, 22, 3),
    "Horse Colic-24": (364, 296, 63.5, 25.6, 22, 2),
    "Audiology": (226, 200, 66.3, 2.1, 31, 4),
}

# Section 3.3.
INTRA_CLASS = {
    "Pima": {"No": 0.811, "Yes": 0.788},
    "Horse Colic-23": {"Died": 0.646, "Euthanized": 0.634, "Lived": 0.673},
    "Horse Colic-24": {"No": 0.688, "Yes": 0.673},
    "Audiology": {"Cochlear": 0.847, "Mixed": 0.822, "Normal": 0.914, "Other": 0.794},
}

# Tables 3 to 5: test errors in the order of LEARNERS.
ERRORS: dict[str, dict[str, tuple[float | None, ...]]] = {
    "raw": {
        "Pima": (0.201, 0.187, 0.194, 0.187),
        "Horse Colic-23": (None, 0.309, 0.279, 0.279),
        "Horse Colic-24": (0.176, 0.162, 0.162, 0.162),
        "Audiology": (None, 0.231, 0.154, 0.269),
    },
    "std": {
        "Pima": (0.190, 0.198, 0.205, 0.201),
        "Horse Colic-23": (None, 0.265, 0.279, 0.353),
        "Horse Colic-24": (0.147, 0.191, 0.147, 0.147),
        "Audiology": (None, 0.269, 0.038, 0.731),
    },
    "sim": {
        "Pima": (0.183, 0.190, 0.194, 0.175),
        "Horse Colic-23": (None, 0.324, 0.294, 0.309),
        "Horse Colic-24": (0.162, 0.176, 0.176, 0.191),
        "Audiology": (None, 0.115, 0.000, 0.038),
    },
}

DATA_NOTE = (
    "The paper counts Horse Colic's target among its inputs and in its share of gaps; with it, "
    "Horse Colic-23 has the published 25.6%. For Horse Colic-24, only a choice of 365 rows gives "
    "the published similarities, and none that was tried gives its 364 rows and 63.5% as well. "
    "Audiology's commonest class has 150 of 226 rows, which is 66.4%."
)
INTRA_CLASS_NOTE = (
    "These follow the author's procedure: ranges are fitted inside each class, and some numeric "
    "columns are replaced by their pooled ranks. The cause of the difference for the euthanized "
    "horses is not known."
)
ERROR_NOTES = {
    "raw": (
        "LDA differs by one row on Pima: as in scikit-learn, its scatter is divided by the number "
        "of rows, and in R by two fewer. "
        "The rows behind the paper's Horse Colic-24 are uncertain. The SVM's width comes from "
        "random pairs. Audiology's learning rows are separable, so unpenalised Multinom has no "
        "optimum and its error depends on where the solver stops."
    ),
    "std": (
        "The imputation is random, so no cell can be expected to repeat. The author's also saw "
        "the test rows and their labels, and ours sees neither. The paper's 0.038 and 0.731 on "
        "Audiology are far from every run, for a reason that is not known."
    ),
    "sim": (
        'This is the paper\'s text, and `preset="paper"`: PAM on Gower distances, with nearly '
        "empty rows barred and ranges from the learning rows. The author picked prototypes "
        "another way (next table), and equally good prototypes move a cell by several test rows."
    ),
    "sim_author": (
        "PAM runs on Manhattan distances between rows of the similarity matrix, with pooled ranks "
        "and ranges from all rows. Which distance the author used, and whether those rows were "
        "standardised, is not recorded, so the prototypes may differ from the paper's."
    ),
}
