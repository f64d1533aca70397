"""The exports of labelling tools, described as data. A pattern matches a column's whole name."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pll_jax.reading.sheet import Column, Sheet

WHOLE = "\x1f"  # As a separator, it leaves a label such as "Doe, Jane" whole.


class Export(NamedTuple):
    name: str = ""
    signature: tuple[str, ...] = ()  # It has a column for each of these.
    inputs: str = ".*"  # What the task showed. No other column is a feature.
    item: str = ""
    worker: str = ""
    answers: str = ""  # Without it, a tool that names its item has its answers among the inputs.
    beside_answer: str = ""  # Of columns that only an answer has. {} stands for its name.
    truth: str = ""  # Likewise.
    nested: str = ""  # Their cells hold JSON.
    void: Mapping[str, str] = {}  # A row with such a cell in that column is no vote.
    void_for_others: Mapping[str, str] = {}  # The same, unless that column holds the labels.
    task: str = ""  # Rows that differ in it answer different questions.
    separator: str | None = None


_TURK = (
    "HITTypeId|Title|Description|Keywords|Reward|MaxAssignments|RequesterAnnotation|Expiration"
    "|NumberOfSimilarHITs|Assignment.*|.*Time|.*InSeconds|RequesterFeedback|.*ApprovalRate|Approve"
    r"|Reject|Answer\..*"
)
_TURK_VOID = {"AssignmentStatus": "rejected", "Reject": ".+"}
_PRODIGY = Export(
    "Prodigy", inputs="text|image|path", worker="_annotator_id|_session_id", separator=WHOLE
)
EXPORTS = (
    Export(
        "Mechanical Turk",
        ("HITId", "WorkerId", r"Input\..*"),
        inputs=r"Input\..*",
        item="HITId",
        worker="WorkerId",
        answers=r"Answer\..*",
        nested=r"Answer\.taskAnswers",
        void=_TURK_VOID,
    ),
    Export(
        "Mechanical Turk, with renamed inputs",
        ("HITId", "WorkerId"),
        inputs=f"(?!({_TURK})$).*",
        item="HITId",
        worker="WorkerId",
        nested=r"Answer\.taskAnswers",
        void=_TURK_VOID,
    ),
    Export(
        "Label Studio",
        (r"data\..*", r"(annotations|completions)\.result\..*"),
        inputs=r"data\..*",
        item="id",
        worker=r"(annotations|completions)\.completed_by(\.id)?",
        answers=r"(annotations|completions)\.result\..*",
        void={"annotations.was_cancelled": "1|true"},
        separator=WHOLE,
    ),
    Export(
        "Label Studio",
        ("annotation_id", "annotator"),
        inputs=r"(?!(annotation_id|annotator\..*|(cre|upd)ated_at|lead_time|agreement)$).*",
        item="id",
        worker="annotator",
        separator=WHOLE,
    ),
    Export(
        "Toloka",
        ("INPUT:.*", "OUTPUT:.*"),
        inputs="INPUT:.*",
        item="(ASSIGNMENT|TASK):(task_)?id",
        worker="ASSIGNMENT:(worker|user)_id",
        answers="OUTPUT:.*",
        truth="GOLDEN:{}",
        void={"ASSIGNMENT:status": "rejected|skipped|expired"},
    ),
    Export(
        "Appen",
        ("_unit_id", "_worker_id|_unit_state|_trusted_judgments"),
        inputs="(?!_|orig_|.*[:_]confidence$|.*_gold(_reason)?$).*",
        item="_unit_id",
        worker="_worker_id",
        beside_answer="{}(_gold|:confidence)",
        truth="{}_gold",
        void={"_tainted": "1|true"},
        separator="\n",
    ),
    Export(
        "Appen",
        (r"results\.judgments\.worker_id",),
        inputs=r"data\.(?!_|.*_gold(_reason)?$).*",
        item="id",
        worker=r"results\.judgments\.worker_id",
        answers=r"results\.judgments\.data\..*",
        truth=r"data\.{}_gold",
        void={"results.judgments.tainted": "1|true"},
        separator="\n",
    ),
    _PRODIGY._replace(
        signature=("_input_hash", "answer", "accept"),
        item="_input_hash",
        answers="accept",
        void={"answer": "ignore|reject"},
    ),
    _PRODIGY._replace(
        signature=("_task_hash", "answer"),
        item="_task_hash",
        answers="label|answer",
        void={"answer": "ignore"},
        void_for_others={"answer": "reject"},
    ),
    Export(
        "doccano",
        ("id", "text|data|filename", "label", "(?-i:Comments)"),
        inputs="text|data|filename",
        item="id",
        answers="label",
        separator="#",
    ),
    Export(
        "Zooniverse",
        ("classification_id", r"annotations(\..*)?", "subject_ids"),
        inputs=r"subject_data\.(?!retired).*(file|image|img|photo|url|text).*",
        item="subject_ids",
        worker="user_name",
        answers=r"annotations\.[^.]*(\.choice)?",
        nested="annotations|subject_data",
        task="workflow_id",
        separator=WHOLE,
    ),
    Export(
        "SageMaker Ground Truth",
        ("source(-ref)?", r".*-metadata\.class-(name|map\.\d+)"),
        inputs="source(-ref)?",
        answers=r".*-metadata\.class-(name|map\.\d+)",
        separator=WHOLE,
    ),
    Export("KoboToolbox", ("_uuid", "_submission_time"), inputs="_(uu)?id|(?!_|deviceid$).*"),
    Export(
        "ODK Central",
        ("SubmissionDate", "SubmitterID"),
        inputs="(?!(Submitter(ID|Name)|Attachments.*|Status|ReviewState|DeviceID|Edits|FormVersion)$).*",
    ),
    Export(
        "Qualtrics",
        ("ResponseId", r"Duration \(in seconds\)"),
        inputs=r"(?!((Start|End|Recorded)Date|Status|IPAddress|Progress|Duration \(.*|Finished"
        "|Recipient.*|ExternalReference|Location.*|DistributionChannel|UserLanguage|Q_.*)$).*",
    ),
)


def export_of(sheet: Sheet) -> Export:
    """For any other table, it is one without a name, all of whose columns may be inputs."""
    is_met = (e for e in EXPORTS if all(matching(sheet.columns, sign) for sign in e.signature))
    return next(is_met, Export())


def matching(columns: list[Column], pattern: str, answer: str = "") -> list[Column]:
    """With the name of an `answer` in the place of ``{}``."""
    pattern = pattern.replace("{}", re.escape(re.split("[.:]", answer)[-1]))
    is_met = all if pattern.startswith("(?!") else any  # Such a pattern lists what it leaves out.

    def matches(name: str) -> bool:
        """People write Worker Id for worker_id and for WorkerId."""
        spellings = {name.replace(" ", space) for space in (" ", "_", "")}
        return is_met(re.fullmatch(pattern, one, re.I | re.DOTALL) for one in spellings)

    return [column for column in columns if pattern and matches(column.name)]
