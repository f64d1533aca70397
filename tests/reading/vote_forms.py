"""Writes the same votes as each tool exports them, and in each shape that flags can describe.

A form takes a frame with the columns item, text, worker and label. It returns the content of its
files, and the options that reading them needs.
"""

import json

import pandas as pd

FORMS = {}


def form(write):
    FORMS[write.__name__] = write
    return write


def lines(records):
    return "\n".join(map(json.dumps, records))


def by_item(votes):
    return [(rows.iloc[0], rows) for _, rows in votes.groupby("item", sort=False)]


def turk(votes, **answers):
    """Its first worker did every task a second time, in vain."""
    table = pd.DataFrame(
        {
            "HITId": "3H" + votes.item.astype(str),
            "Title": "Pick one",
            "AssignmentId": [f"3A{at}" for at in range(len(votes))],
            "WorkerId": votes.worker,
            "AssignmentStatus": "Approved",
            "WorkTimeInSeconds": range(len(votes)),
            "Input.text": votes.text,
            **{f"Answer.{name}": cells for name, cells in answers.items()},
        }
    )
    rejected = table.iloc[::3].assign(WorkerId="spammer", AssignmentStatus="Rejected")
    return {"batch.csv": pd.concat([table, rejected]).to_csv(index=False)}, {}


@form
def a_row_a_vote(votes):
    return {"votes.csv": votes.to_csv(index=False)}, {}


@form
def items_known_by_their_text(votes):
    return {"votes.tsv": votes.drop(columns="item").to_csv(index=False, sep="\t")}, {}


@form
def unusual_names(votes):
    table = votes.set_axis(["q", "text", "who", "said"], axis=1).assign(mood=range(len(votes)))
    flags = {"id_column": "q", "worker_column": "who", "candidates_column": "said"}
    return {"votes.csv": table.to_csv(index=False)}, flags


@form
def an_id_of_two_columns(votes):
    table = votes.assign(site=votes.item // 4, page=votes.item % 4).drop(columns="item")
    return {"votes.csv": table.to_csv(index=False)}, {
        "id_column": "site,page",
        "worker_column": "worker",
    }


@form
def a_column_a_voter(votes):
    table = votes.pivot(index=["item", "text"], columns="worker", values="label")
    return {"votes.csv": table.to_csv()}, {"annotator_columns": list(table)}


@form
def a_column_a_class(votes):
    marks = pd.get_dummies(votes.label, dtype=int)
    table = pd.concat([votes.drop(columns="label"), marks], axis=1)
    return {"votes.csv": table.to_csv(index=False)}, {"indicator_columns": list(marks)}


@form
def a_file_a_voter(votes):
    parts = votes.groupby("worker")
    return {f"{w}.csv": own.drop(columns="worker").to_csv(index=False) for w, own in parts}, {}


@form
def files_in_batches(votes):
    halves = votes.groupby(votes.item % 2)
    return {f"batch{half}.csv": own.to_csv(index=False) for half, own in halves}, {}


@form
def a_file_of_votes(votes):
    items = votes[["item", "text"]].drop_duplicates().to_csv(index=False)
    return {"items.csv": items}, {"votes": votes.drop(columns="text")}


@form
def lists_in_cells(votes):
    rows = [[f.text, "|".join(own.worker), "|".join(own.label)] for f, own in by_item(votes)]
    table = pd.DataFrame(rows, columns=["text", "annotators", "annotations"])
    return {"votes.csv": table.to_csv(index=False)}, {}


@form
def lists_in_parquet(votes):
    table = votes.groupby(["item", "text"]).agg(list).reset_index()
    return {"votes.parquet": table.to_parquet()}, {}


@form
def nested_objects(votes):
    def judged(rows):
        return [{"by": {"name": v.worker}, "pick": v.label} for v in rows.itertuples()]

    records = [{"doc": {"body": f.text}, "judged": judged(own)} for f, own in by_item(votes)]
    flags = {"worker_column": "judged.by.name", "candidates_column": "pick"}
    return {"votes.jsonl": lines(records)}, flags


@form
def an_object_of_voters(votes):
    records = [
        {"text": f.text, "said": dict(zip(own.worker, own.label, strict=True))}
        for f, own in by_item(votes)
    ]
    return {"votes.json": json.dumps(records)}, {"annotator_columns": "said"}


@form
def turk_with_comments(votes):
    comments = ["hard to say" if at % 4 == 0 else "" for at in range(len(votes))]
    return turk(votes, **{"category.label": votes.label, "comments": comments})


@form
def turk_radio_buttons(votes):
    buttons = {f"{c}.on": (votes.label == c).map(json.dumps) for c in votes.label.unique()}
    return turk(votes, **buttons)


@form
def turk_task_answers(votes):
    classes = votes.label.unique()
    cells = [json.dumps([{"kind": {c: c == label for c in classes}}]) for label in votes.label]
    return turk(votes, taskAnswers=cells)


@form
def label_studio_csv(votes):
    table = votes.set_axis(["id", "text", "annotator", "kind"], axis=1)
    notes = ["blurred" if at % 5 == 0 else "" for at in range(len(votes))]
    table = table.assign(annotation_id=range(len(votes)), lead_time=2.5, note=notes)
    return {"project.csv": table.to_csv(index=False)}, {}


@form
def label_studio_json(votes):
    def annotation(vote):
        result = [
            {"from_name": "kind", "type": "choices", "value": {"choices": [vote.label]}},
            {"from_name": "notes", "type": "textarea", "value": {"text": [f"by {vote.worker}"]}},
        ]
        return {"completed_by": {"id": vote.worker}, "result": result, "was_cancelled": False}

    skipped = {"completed_by": {"id": "idler"}, "result": [], "was_cancelled": True}
    tasks = [
        {
            "id": int(first["item"]),
            "data": {"text": first.text},
            "annotations": [*map(annotation, own.itertuples()), skipped],
            "total_annotations": len(own),
        }
        for first, own in by_item(votes)
    ]
    return {"project.json": json.dumps(tasks)}, {}


@form
def toloka(votes):
    table = pd.DataFrame(
        {
            "INPUT:text": votes.text,
            "OUTPUT:result": votes.label,
            "GOLDEN:result": "",
            "ASSIGNMENT:worker_id": votes.worker,
            "ASSIGNMENT:status": "APPROVED",
        }
    )
    bad = table.iloc[::2].assign(**{"ASSIGNMENT:worker_id": "x", "ASSIGNMENT:status": "REJECTED"})
    return {"pool.tsv": pd.concat([bad, table]).to_csv(index=False, sep="\t")}, {}


@form
def appen_csv(votes):
    table = votes.set_axis(["_unit_id", "text", "_worker_id", "which_one"], axis=1)
    table = table.assign(_tainted="false", _trust=0.9, _country="USA", which_one_gold="")
    tainted = table.iloc[::2].assign(_worker_id="x", _tainted="true")
    return {"f1.csv": pd.concat([table, tainted]).to_csv(index=False)}, {}


@form
def appen_json(votes):
    def judgment(vote):
        return {"worker_id": vote.worker, "tainted": False, "data": {"which_one": vote.label}}

    units = [
        {
            "id": int(first["item"]),
            "data": {"text": first.text},
            "results": {
                "judgments": list(map(judgment, own.itertuples())),
                "which_one": {"agg": first.label, "confidence": 0.6},
            },
        }
        for first, own in by_item(votes)
    ]
    return {"job.json": lines(units)}, {}


@form
def prodigy(votes):
    options = [{"id": label, "text": label} for label in votes.label.unique()]
    records = [
        {"text": v.text, "options": options, "_input_hash": v.item, "_task_hash": -v.item}
        | {"accept": [v.label], "answer": "accept", "_annotator_id": v.worker}
        for v in votes.itertuples()
    ]
    ignored = [record | {"answer": "ignore", "_annotator_id": "x"} for record in records[::3]]
    return {"db.jsonl": lines(records + ignored)}, {}


@form
def doccano(votes):
    def export(own):
        return lines(
            {"id": v.item, "text": v.text, "label": [v.label], "Comments": []}
            for v in own.itertuples()
        )

    return {f"{worker}.jsonl": export(own) for worker, own in votes.groupby("worker")}, {}


@form
def zooniverse(votes):
    def subject(vote):
        return json.dumps({vote.item: {"retired": None, "Text": vote.text, "#site": 3}})

    table = pd.DataFrame(
        {
            "classification_id": range(len(votes)),
            "user_name": votes.worker,
            "workflow_id": 7,
            "metadata": '{"source": "api"}',
            "annotations": [
                json.dumps([{"task": "T0", "value": [{"choice": label, "answers": {"N": "1"}}]}])
                for label in votes.label
            ],
            "subject_data": list(map(subject, votes.itertuples())),
            "subject_ids": votes.item,
        }
    )
    return {"classifications.csv": table.to_csv(index=False)}, {}


@form
def sagemaker(votes):
    def manifest(own):
        return lines(
            {"source": v.text, "job": len(v.label)}
            | {"job-metadata": {"class-name": v.label, "confidence": v.item / 1000}}
            for v in own.itertuples()
        )

    return {f"{worker}.manifest": manifest(own) for worker, own in votes.groupby("worker")}, {}
