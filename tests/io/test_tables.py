import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuforest import read_cells
from gpuforest.io.lists import read_labels, read_mapping, read_names

GENES, CELLS = ["CD3E", "NA", "MS4A1"], ["c1", "002", "c 3"]
VALUES = [[0, 1.5, 2], [3, 0, 0.25], [0, 0, 7]]
CLEAN = ",CD3E,NA,MS4A1\nc1,0,1.5,2\n002,3,0,0.25\nc 3,0,0,7\n"


def write(folder, text, name="table.csv"):
    (folder / name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    return folder / name


def assert_clean(adata):
    assert (list(adata.obs_names), list(adata.var_names)) == (CELLS, GENES)
    np.testing.assert_array_equal(adata.X.toarray(), VALUES)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    marks=st.sampled_from(
        [(",", "."), ("\t", "."), ("\t", ","), (";", ","), (";", "."), (" ", ".")]
    ),
    newline=st.sampled_from(["\n", "\r\n"]),
    corner=st.sampled_from(["", "name", None]),
    name=st.sampled_from(["table.csv", "TABLE.TSV", "table.txt.gz"]),
    habits=st.sets(st.sampled_from(["bom", "title", "empty", "quotes", "transposed", "padded"])),
)
def test_a_table_as_people_save_it(tmp_path_factory, marks, newline, corner, name, habits):
    separator, decimal = marks
    quote = '"{}"'.format if "quotes" in habits or separator == " " else str
    top, side, values = (GENES, CELLS, VALUES)
    if "transposed" in habits:
        top, side, values = (CELLS, GENES, np.transpose(VALUES))
    rows = [[quote(field) for field in ([] if corner is None else [corner]) + top]]
    for label, row in zip(side, values, strict=True):
        rows.append([quote(label), *(f"{value:g}".replace(".", decimal) for value in row)])
    if "empty" in habits:
        rows = [[], *rows[:2], [""] * 4, *rows[2:], []]
    if "title" in habits:
        rows = [[quote("Counts 2024"), "", "", ""], *rows]
    if "padded" in habits:
        rows = [[*row, ""] for row in rows]
    text = "\ufeff" * ("bom" in habits) + newline.join(separator.join(row) for row in rows)
    assert_clean(read_cells(write(tmp_path_factory.mktemp("t"), text, name), genes=GENES))


def test_a_long_table_is_read_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 64)
    assert_clean(read_cells(write(tmp_path, CLEAN), genes=GENES))


def test_totals_are_neither_a_cell_nor_a_gene(tmp_path):
    table = pd.DataFrame(VALUES, CELLS, GENES)
    table.loc["Total"] = table.sum()
    assert_clean(
        read_cells(write(tmp_path, table.assign(Sum=table.sum(axis=1)).to_csv()), genes=GENES)
    )


def test_a_last_row_that_is_no_sum_is_data_or_an_error(tmp_path):
    text = "gene,c1,c2\nCD3E,1,0\nMS4A1,0,3\nSUM,7,0\n"
    assert list(read_cells(write(tmp_path, text), genes=GENES).var_names)[-1] == "SUM"
    with pytest.raises(ValueError, match="'Total', but is not the sum"):
        read_cells(write(tmp_path, text.replace("SUM", "Total")), genes=GENES)


@pytest.mark.parametrize(
    "text",
    [
        "c1,002,c 3,gene\n0,3,0,CD3E\n1.5,0,0,NA\n2,0.25,7,MS4A1\n",
        "CD3E,NA,MS4A1,cell\n0,1.5,2,c1\n3,0,0.25,002\n0,0,7,c 3\n",
        '# Program:featureCounts; Command:"-a" "x"\nGeneid\tChr\tStart\tLength\tc1\t002\tc 3\n'
        "CD3E\t1;1\t5;90\t900\t0\t3\t0\nNA\t2\t7\t80\t1.5\t0\t0\nMS4A1\t3\t8\t70\t2\t.25\t7\n",
        ",Entrez Gene ID,c1,002,c 3\nCD3E,916,0,3,0\nNA,NA,1.5,0,0\nMS4A1,931,2,.25,7\n",
        ",c1,002,c 3\nnUMI,9,8,7\nCD3E,0,3,0\nNA,1.5,0,0\nMS4A1,2,.25,7\n__no_feature,5,5,5\n",
        ",nCount_RNA,percent.mt,CD3E,NA,MS4A1\nc1,9,1.2,0,1.5,2\n002,8,3,3,0,.25\nc 3,7,0,0,0,7\n",
        "A; b; c; d\n,note,CD3E,NA,MS4A1\nc1,a;b;c,0,1.5,2\n002,a;b;c,3,0,.25\nc 3,a;b;c,0,0,7\n",
        "Counts, day 3, run 2, lane 1\n" + CLEAN,
        ",CD3E,NA,MS4A1,note\nc1,0,1.5,2,x\n002,3,0,.25,\nc 3,0,0,7,y\n",
    ],
)
def test_names_and_annotations_wherever_programs_put_them(text, tmp_path):
    assert_clean(read_cells(write(tmp_path, text), genes=GENES))


def test_a_column_of_numbers_under_any_name_is_no_cell(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(0.5, (40, 6)), [f"G{i}" for i in range(40)], list("abcdef"))
    table.insert(2, "size_nt", rng.integers(500, 9000, 40))
    adata = read_cells(write(tmp_path, table.to_csv()), genes_in="rows")
    assert list(adata.obs_names) == list("abcdef")
    assert list(adata.var["size_nt"]) == list(table["size_nt"])


def test_which_way_round(tmp_path):
    path = write(tmp_path, CLEAN)
    assert_clean(read_cells(path, cells=CELLS))
    assert_clean(read_cells(path, genes_in="columns"))
    assert list(read_cells(path, genes_in="rows").obs_names) == GENES
    with pytest.raises(ValueError, match=r"Cannot tell.*--genes-in"):
        read_cells(path, genes=["INS"])


def test_columns_of_text_and_of_labels_go_to_obs(tmp_path):
    text = ",CD3E,donor,NA,MS4A1,cluster\nc1,0,x,1.5,2,1\n002,3,y,0,0.25,2\nc 3,0,x,0,7,NA\n"
    adata = read_cells(write(tmp_path, text), annotations=["cluster"])
    assert_clean(adata)
    assert adata.obs.to_csv().splitlines() == [",donor,cluster", "c1,x,1", "002,y,2", "c 3,x,"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", "n/a"), "'n/a' in row 'c1', column 'NA'"),
        (CLEAN.replace("1.5", ""), "'' in row 'c1', column 'NA'"),
        (CLEAN.replace(",0,7", ",0"), "row 'c 3', column 'MS4A1'"),
        (CLEAN.replace(",0,7", ",0,7,8"), "fields"),
        (CLEAN.replace("c1,", "c1,1,"), "fields"),
        (CLEAN.replace("002", ""), "row with no name"),
        (CLEAN.replace("NA", ""), "no name for column 3"),
        (";a;b\nx;1.234;0\ny;0;12.500\n", "1.234 could have decimals or a thousands"),
        (";a;b\nx;1,5;0\ny;0.5;2\n", "'0.5' in row 'y'"),
        ("\n\n", "is empty"),
        (CLEAN.replace("c1,", "kind,a,b,c\nc1,"), "'a' in row 'kind'"),
        ("CD3E,1,4,2\nMS4A1,0,3,0\nNA,4,0,1\n", "has no header"),
        ("x,0,0,2\ny,0,3,0\nz,4,0,1\n", "has no header"),
        (CLEAN.replace("1.5", "inf"), "'inf' in row 'c1'"),
        (",CD3E,NA,MS4A1\n", "not an expression table"),
    ],
)
def test_faults_are_named_and_never_misread(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_cells(write(tmp_path, text), genes=GENES)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("cell,type\nc1,B\n002,T cell\nc 3,\n", None),
        ("c 3\tNA\nother\tB\n002\tT cell\nc1\tB\n", None),
        ('"x"\n"c1","B"\n"002","T cell"\n', None),
        ("\ufeffMy labels;\r\n\r\ncell;type\r\nc1;B\r\n;\r\n002; T cell \r\n", None),
        ("type,cell\nB,c1\nT cell,002\n", None),
        ("DONOR\tTYPE\nc1\tx\tB\n002\ty\tT cell\n", "type"),
        ('"","cell","type"\n"1","c1","B"\n"2","002","T cell"\n', "type"),
        ('"orig.ident" "type"\n"c1" "p" "B"\n"002" "p" "T cell"\n"c 3" "p" NA\n', "type"),
        ("cell,note,type\nc1,a;b;c;d,B\n002,a;b;c;d,T cell\nc 3,a;b;c;d,#N/A\n", "type"),
        ("B\nT cell\nNA\n", None),
        ("type\nB\nT cell\nNA\n", None),
    ],
)
def test_label_files(text, column, tmp_path):
    labels = read_labels(write(tmp_path, text), pd.Index(CELLS), column)
    assert labels.fillna("none").to_dict() == {"c1": "B", "002": "T cell", "c 3": "none"}


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("cell,donor,type\nc1,x,B\n", None, "several columns.*'donor', 'type'"),
        ("cell,donor,type\nc1,x,B\n", "kind", "no column 'kind'"),
        ("cell,type\nc1-1,B\n", None, "names none of the cells"),
        ("c1,B\nc1,T\n", None, "two labels to 'c1'"),
        ("c1,B\n002,T, naive\nc 3,B\n", None, "too many fields"),
        ("B\nT\n", None, "2 lines, for 3 cells"),
        ("cell,type\nc1,\n", None, "no labels beside"),
    ],
)
def test_label_files_that_cannot_be_matched(text, column, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_labels(write(tmp_path, text), pd.Index(CELLS), column)


def test_a_list_of_genes(tmp_path):
    assert read_names(write(tmp_path, '\ufeff"CD3E";T\r\n\r\nMS4A1;B\r\n'), GENES) == GENES[::2]
    with pytest.raises(ValueError, match="outside its first column, such as 'MS4A1'"):
        read_names(write(tmp_path, "CD3E,MS4A1"), GENES)


@pytest.mark.parametrize(("separator", "mark"), [("\t", "."), (";", ",")])
def test_a_thousands_separator_far_down_is_not_taken_for_decimals(separator, mark, tmp_path):
    path = tmp_path / "counts.txt"
    text = "gene|a|b\n" + "".join(f"AL{i}.1|0|3\n" for i in range(200)) + "LYZ|1.250|7\n"
    path.write_text(text.translate({ord("|"): separator, ord("."): mark}))
    with pytest.raises(ValueError, match=f"1{mark}250 could have decimals or a thousands"):
        read_cells(path, genes_in="rows")
    path.write_text(path.read_text() + separator.join(["ACTB", f"0{mark}5", "1"]))
    assert read_cells(path, genes_in="rows").X[0, 200] == 1.25


@pytest.mark.parametrize(
    "text",
    [
        ",barcode,CD3E,NA,MS4A1\n0,c1,0,1.5,2\n1,002,3,0,.25\n2,c 3,0,0,7\n",
        ",Total,c1,002,c 3\nCD3E,3,0,3,0\nNA,1.5,1.5,0,0\nMS4A1,9.25,2,.25,7\n",
        ",sizeFactor,PC_1,CD3E,NA,MS4A1\nc1,1,-2,0,1.5,2\n002,2,3,3,0,.25\nc 3,1,0,0,0,7\n",
        ",c1,002,c 3\ncell type (1=T),1,2,1\nCD3E,0,3,0\nNA,1.5,0,0\nMS4A1,2,.25,7\n",
        ',CD3E,NA,MS4A1,a,b\nc1,0,1.5,2,"x, y",z\n002,3,0,.25,"x, y",\nc 3,0,0,7,x,z\n',
    ],
)
def test_row_numbers_totals_and_what_describes_cells(text, tmp_path):
    assert_clean(read_cells(write(tmp_path, text), genes=GENES))


@pytest.mark.parametrize("name", ["PC_{}", "PCT_{}", "Leiden_{}", "HGNC:{}", "{}.1", "tumor_{}"])
def test_cells_whose_names_look_like_annotations_or_values(name, tmp_path):
    cells = [name.format(1), name.format(2), "3.5"]
    table = pd.DataFrame(VALUES, cells, GENES).T
    assert list(read_cells(write(tmp_path, table.to_csv()), genes=GENES).obs_names) == cells


def test_cells_that_are_named_by_numbers_as_by_bd_rhapsody(tmp_path):
    text = "Cell_Index,CD3E,MS4A1,type\n805,1,0,T\n17,0,3,B\n412,2,0,T\n"
    adata = read_cells(write(tmp_path, text), genes=GENES)
    assert (list(adata.obs_names), adata.n_vars) == (["805", "17", "412"], 2)


def test_a_column_with_few_distinct_numbers_for_thousands_of_genes_is_no_cell(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(0.5, (3000, 4)), columns=list("abcd")).rename("G{}".format)
    table["GC"] = rng.integers(30, 70, 3000)
    assert list(read_cells(write(tmp_path, table.to_csv()), genes_in="rows").var) == ["GC"]


def counts(n_cells=30, n_genes=40):
    values = np.random.default_rng(0).poisson(0.5, (n_cells, n_genes))
    return pd.DataFrame(values).rename("cell{}".format).rename(columns="G{}".format)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("name", ["PCT_{}", "{}_score", "nCount_{}", "donor_{}", "sample"])
def test_no_cell_is_set_aside_for_its_name_or_for_having_no_zero(name, is_transposed, tmp_path):
    table = counts().rename(
        {f"cell{i}": name.format("ACGT"[i]) for i in range(1 + 3 * ("{" in name))}
    )
    table.iloc[7] = np.arange(1, 41)
    path = write(tmp_path, (table.T if is_transposed else table).to_csv())
    assert read_cells(path, genes=table.columns).to_df().astype(int).equals(table)


def test_what_is_set_aside_is_named_and_kept(tmp_path):
    table = counts().assign(total_reads=900, age=[np.nan, *range(29)])
    with pytest.warns(UserWarning, match=r"neither cells nor genes: \['age', 'total_reads'\]"):
        adata = read_cells(write(tmp_path, table.to_csv()), genes=["G0"])
    assert (adata.shape, set(adata.obs["total_reads"])) == ((30, 40), {900})


@pytest.mark.parametrize(
    ("first", "last_name"),
    [
        ({"fov": np.arange(30) // 10 + 1, "cell_ID": np.arange(30) % 10 + 1}, "3_10"),
        ({"sample": ["a", "b"] * 15, "barcode": [f"AC{i}" for i in range(30)]}, "AC29"),
        ({"mouse": ["a", "b"] * 15}, "30"),
    ],
)
def test_a_first_column_that_repeats_does_not_name_the_cells(first, last_name, tmp_path):
    table = pd.concat([pd.DataFrame(first, counts().index), counts()], axis=1)
    adata = read_cells(write(tmp_path, table.to_csv(index=False)), genes=["G5"])
    assert adata.obs_names.is_unique and adata.obs_names[-1] == last_name
    assert adata.shape == (30, 40) and next(iter(first)) in adata.obs


@pytest.mark.parametrize(
    "order", [["gene", "cell", "n"], ["cell", "gene", "n"], ["n", "gene", "cell"]]
)
@pytest.mark.parametrize("are_numbered", [False, True])
def test_a_long_table_is_refused_as_that(order, are_numbered, tmp_path):
    table = counts().reset_index(drop=True) if are_numbered else counts()
    table = table.rename_axis("cell").reset_index().melt("cell", var_name="gene", value_name="n")
    with pytest.raises(ValueError, match="long form"):
        read_cells(write(tmp_path, table[order].to_csv(index=False)), genes=counts().columns)


@pytest.mark.parametrize("n_genes", [3, 20_000])
def test_many_comments_above_a_table(n_genes, tmp_path):
    table, notes = counts(12, n_genes), "####\n## Date: May 1, 2020, at noon, UTC\n" * 30
    assert read_cells(write(tmp_path, notes + table.to_csv()), genes=["G0"]).shape == table.shape


@pytest.mark.parametrize("header", ["", "type\n"])
@pytest.mark.parametrize("empty", ["", '""'])
@pytest.mark.parametrize("place", [0, 3, 7])
def test_an_empty_label_shifts_no_other(header, empty, place, tmp_path):
    labels = [empty if i == place else "BT"[i % 2] for i in range(8)]
    path = write(tmp_path, header + "\n".join(labels) + "\n")
    found = read_labels(path, pd.Index(list("abcdefgh")))
    assert list(found.fillna(empty)) == labels


def test_a_header_does_not_make_up_for_a_lost_line(tmp_path):
    with pytest.raises(ValueError, match="7 lines under the header 'type', for 8 cells"):
        read_labels(write(tmp_path, "\n".join(["type", *"BTBTBTB"])), pd.Index(list("abcdefgh")))


@pytest.mark.parametrize("line", ["B, naive,adaptive", "B", "B,", "NK,adaptive", "B\tadaptive"])
def test_no_line_of_a_mapping_is_skipped_or_overridden(line, tmp_path):
    text = "My names\nNK,innate\nDC,innate\nNK,innate\n"
    assert read_mapping(write(tmp_path, text)) == {"NK": "innate", "DC": "innate"}
    with pytest.raises(ValueError, match=f"the line .'{line[0]}"):
        read_mapping(write(tmp_path, text + line))
