"""Label files in CSV, as people save them."""

import pytest

from pixmill_models.labels import Example, read_labels
from pixmill_models.labels.text import MAX_FILE_BYTES
from pixmill_models.runtime.errors import ModelError

CLEAN = [
    Example(image="a.jpg", labels=("red car", "sky")),
    Example(image="B b.JPG", labels=("sky",)),
    Example(image="c.jpg"),
]
LISTS = "image,labels\na.jpg,sky|red car\nB b.JPG,sky\nc.jpg,\n"
FLAGS = "image,sky,red car\na.jpg,{y},{y}\nB b.JPG,{y},{n}\nc.jpg,{n},{n}\n"
ONES = FLAGS.format(y=1, n=0)
CAPTIONS = 'image,caption\na.jpg,"A dog,  ""wet"""\nb.jpg,A cat\na.jpg,Snow\n'


@pytest.fixture
def read(tmp_path):
    def read(text, kind="labels", **options):
        path = tmp_path / "labels.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_labels(path, kind, **options)

    return read


SAVED = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "excel": lambda text: "\ufeffsep=;\r\n" + text.replace(",", ";").replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "quoted": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "lined up": lambda text: '"' + text.replace(",", '" , "').replace("\n", '" \n"')[:-1],
    "empty rows and columns": lambda text: text.replace("\n", ",,\n\n,,,\n"),
    "titles": lambda text: "Holiday photos, 2024\nFile,labels.csv\n,,\n" + text,
    "joined files": lambda text: text + "\ufeff" + text,
    "fenced": lambda text: f"```csv\n{text}```\n",
    "synonym": lambda text: text.replace("image", " File_Name ").replace("labels", "TAGS"),
    "pandas": lambda text: "".join(
        f"{at - 1 if at else ''},{line}\n" for at, line in enumerate(text.splitlines())
    ),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("text", [LISTS, ONES], ids=["lists", "flags"])
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, tmp_path, text, form):
    found = read(SAVED[form](text))
    assert (found.examples, found.labels, found.remarks) == (CLEAN, ["red car", "sky"], [])
    assert found.folders == (tmp_path,)


@pytest.mark.parametrize(
    "cell",
    [
        "Sky; Red  car;",
        '"sky, red car, sky"',
        "sky,red car",
        '"sky\nred car"',
        "\"['sky', 'red car']\"",
        "['sky' 'red car']",
        '"[""sky"", ""red\\u0020car""]"',
        '"[sky, red car]"',
    ],
)
def test_labels_in_a_cell_are_split_however_they_are_joined(read, cell):
    assert read(LISTS.replace("sky|red car", cell)).examples == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na.jpg,sky\nB b.JPG,sky\nc.jpg,NA\na.jpg,red car\n",
        "image,label1,label2\na.jpg,sky,red car\nB b.JPG,,sky\nc.jpg\n",
        "class;path\nsky|red car;a.jpg\nsky;B b.JPG\n[];c.jpg\n",
        'image,labels\n"a.jpg,""sky, red car"""\nB b.JPG,sky\nc.jpg,\n',
        LISTS.replace("image,labels", "Bild,Stichworte"),
        LISTS.replace("image,labels\n", ""),
        ONES.replace(",", "|"),
        *(
            FLAGS.format(y=yes, n=no)
            for yes, no in [("1.0", "0.0"), ("TRUE", "FALSE"), ("yes", "No"), ("x", "")]
        ),
        FLAGS.format(y="1.00E+00", n='"0,00"'),
    ],
)
def test_other_layouts_give_the_same_examples(read, text):
    assert read(text).examples == CLEAN


def test_images_are_kept_as_written_and_labels_are_normalised(read):
    found = read("key,labels\n s3://b/K1 ,CAFE\u0301\nC:\\Photos\\2,caf\u00e9\n")
    assert [example.image for example in found.examples] == ["s3://b/K1", "C:\\Photos\\2"]
    assert found.labels == ["caf\u00e9"]


@pytest.mark.parametrize("row", ["a.jpg,1,0,0", "a.jpg,x,,"])
def test_a_column_that_no_image_has_is_still_a_label(read, row):
    assert read(f"image,sky,sea,snow\n{row}\n").labels == ["sea", "sky", "snow"]


def test_a_label_column_of_numbers_holds_classes(read):
    assert read("image,label\na.jpg,0\nb.jpg,1\n").labels == ["0", "1"]


def test_one_joiner_serves_the_whole_file(read):
    found = read('image,labels\na.jpg,"paris, france"\nb.jpg,night|rain\n')
    assert found.labels == ["night", "paris, france", "rain"]
    assert "'paris, france' is read as one label" in found.remarks[0]


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("image,labels,Owner\na.jpg,sky,Ann\n", "not used: 'Owner'"),
        ("image,sky,sea,stars\na.jpg,1,0,5\n", "not used: 'stars'"),
        ("image,species,notes\na.jpg,cat,blurred\n", "read from 'species'"),
        ("image,sky,sea\na.jpg,1,0\nb.jpg,0,\n", "of 'sea' are read as 0"),
        ("image,tags\na.jpg,haze road\nb.jpg,haze\nc.jpg,road\n", "'haze road' is read as one"),
    ],
)
def test_what_was_left_out_or_assumed_is_remarked_on(read, text, remark):
    assert remark in " ".join(read(text).remarks)


def test_options_choose_the_columns(read):
    text = "thumb,Full size,tags,class,Sea\nt.jpg,a.jpg,sky,x1,1\n"
    found = read(text, image_column="full_size", columns=["TAGS", "sea"])
    assert (found.examples, found.remarks) == ([Example(image="a.jpg", labels=("sea", "sky"))], [])


@pytest.mark.parametrize("options", [{"image_column": "foto"}, {"columns": ["foto"]}])
def test_a_column_that_the_file_lacks_is_refused_with_those_it_has(read, options):
    with pytest.raises(ModelError, match=r"no column 'foto'\. It has 'image', 'labels'"):
        read(LISTS, **options)


@pytest.mark.parametrize(
    "text",
    [
        CAPTIONS,
        CAPTIONS.replace("caption", "Description"),
        'image,caption_1,caption_2\na.jpg,"A dog,\n""wet""",Snow\nb.jpg,,A cat\n',
        'image_name| caption\na.jpg| A dog, "wet"\nb.jpg| A cat\na.jpg| Snow\n',
        "image\tcaptions\na.jpg\t['A dog, \"wet\"', 'Snow']\nb.jpg\t['A cat']\n",
    ],
)
def test_captions_keep_their_order_case_and_commas(read, text):
    assert read(text, "captions").examples == [
        Example(image="a.jpg", captions=('A dog, "wet"', "Snow")),
        Example(image="b.jpg", captions=("A cat",)),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONES + "d.jpg,1,maybe\n", "line 5, has 'maybe' in the 0/1 column 'red car'"),
        (ONES + "d.jpg,2,0\n", "line 5, has '2'"),
        ("image,a,b,c\n1.jpg,x,x,x\n2.jpg,,,?\n3.jpg,,,?\n", r"line 3, has '\?'"),
        (ONES + "d.jpg,1,0,1\n", "line 5, has '1' past the header"),
        ("image,sky,Sky\na.jpg,1,0\n", "two columns headed 'sky'"),
        ("image,sky,sea\na.jpg,✓,x\n", "ticks and 'x'"),
        (LISTS + 'd.jpg,"sky\ne.jpg,sea\n', "line 5, has a quote"),
        (LISTS + 'd.jpg,"sky\ne.jpg,sea"\n', "line 5, has a quote"),
        (LISTS + "d.jpg,['sky', 'sea']\n", "line 5, has a stray quote or bracket"),
        (LISTS + "d.jpg,red car;sky\n", "line 5, .* Use one separator"),
        (LISTS + "d.jpg,#NAME?\n", "line 5, has a failed formula"),
        ("sep=,\n" + LISTS + ",sky\n", "line 6, has labels and no image"),
        ("image,label,present\na.jpg,sky,1\na.jpg,sea,0\n", "line 3, may say in 'present'"),
        ("image,tags,category\na.jpg,sky,outdoor\n", "which of 'tags', 'category' hold"),
        ("image,colour,shape\na.jpg,red,round\n", "which of 'colour', 'shape' hold"),
        ("image,species,checked\na.jpg,cat,1\n", "which of 'species', 'checked' hold"),
        ("file,path,label\na.jpg,x/a.jpg,sky\n", "--image-column"),
        ("a.jpg,1,0\nb.jpg,0,1\n", "no header"),
        ("k1,sky\nk2,sea\n", "no header"),
        (CAPTIONS, "has captions, in 'caption', and labels are needed"),
        ("image,labels\n", "no rows"),
        ("image,labels\na.jpg,\n", "no labels"),
        ("\n", "is empty"),
        ("image,labels\na.jpg,café\n".encode("cp1252"), "line 2, .*CSV UTF-8"),
        (LISTS.encode("utf-16-le"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_file_of_labels_is_refused_with_the_cause(read, text, message):
    with pytest.raises(ModelError, match=rf"^[^\n]*labels\.csv[^\n]*{message}[^\n]*$"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LISTS, "has labels"),
        (ONES, "has labels"),
        ("image,caption\na.jpg,A dog, running\n", "line 2, has 'running' past the header"),
        ("image,caption,,\na.jpg,A dog, running,\n", "line 2, has 'running' past the header"),
        ("a.jpg,A dog on a hill, running\n", "no header"),
    ],
)
def test_an_ambiguous_file_of_captions_is_refused_with_the_cause(read, text, message):
    with pytest.raises(ModelError, match=message):
        read(text, "captions")


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("a.xlsx", 9, "spreadsheet.*CSV UTF-8"), ("a.csv", MAX_FILE_BYTES + 1, "over 1 GB")],
)
def test_spreadsheets_and_huge_files_are_refused_unread(tmp_path, name, size, message):
    with (tmp_path / name).open("wb") as file:
        file.truncate(size)
    with pytest.raises(ModelError, match=message):
        read_labels(tmp_path / name, "labels")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"Cannot read .*gone\.csv: No such file"):
        read_labels(tmp_path / "gone.csv", "labels")
