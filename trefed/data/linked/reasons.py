"""Why a site cannot link a table. None rests on the records that a study chooses."""

from trefed.errors import Reason

NO_LINK = Reason(
    "no_link",
    "it cannot link '{subject}' to the cohort, since both need a person column; a site states "
    "each dataset's `person`, and a simulation takes the cohort's",
)
NOT_LINKED = Reason(
    "not_linked",
    "no record in '{subject}' is of a person in the cohort; have the site check that both person "
    "columns hold the same kind of id",
)
NO_LINKED_COLUMN = Reason("no_linked_column", "it has no column '{subject}'")
AMBIGUOUS_NAME = Reason(
    "ambiguous_name",
    "'{subject}' is both one of the study's variables and a column of the table that is "
    "summarised; write it as cohort.NAME or TABLE.NAME",
)
READS_PERSON = Reason(
    "reads_person", "'{subject}' identifies people, so it links records and cannot be summarised"
)
