"""Words that their own vector judges badly, in lower case.

Changing anything here changes tags, so it needs a new RECIPE in words.py.
"""

# These are decided by measuring the pixels. The backbone calls sharp close-ups blurry.
BLANK = {"blank"}
BLURRY = {"blurry", "blurred", "unscharf", "flou", "borroso", "sfocato", "размытый", "模糊"}

# The texts that the backbone learned from say what people do and wear, and seldom "person". So
# the word is weak on a picture of one, and would lose the rest to "child" or "skiing".
PERSON = {"person", "mensch", "persona", "personne", "pessoa", "человек", "人", "사람"}
# Its vector is this mix of English words, and its evidence is raised by the bonus.
PERSON_MIX = {"person": 1.0, "people": 1.0, "statue": -0.3, "texture": -0.4}
PERSON_BONUS = 0.65
