"""The item types of furnished rooms. Types may share a label, as armchair and chair do."""

from typing import NamedTuple

from vote2cap.synthetic.furnished import household
from vote2cap.synthetic.furnished import seats_and_tables as seats
from vote2cap.synthetic.furnished.seats_and_tables import Builder, wrap_cuboid_builder
from vote2cap.synthetic.simple.furniture import Span

# Each label's NYU40 id. The 17 named classes use their class names as labels.
NYU40_IDS = {
    "wall": 1, "cabinet": 3, "bed": 4, "chair": 5, "sofa": 6, "table": 7, "door": 8, "window": 9,
    "bookshelf": 10, "picture": 11, "counter": 12, "desk": 14, "shelf": 15, "curtain": 16,
    "dresser": 17, "pillow": 18, "mirror": 19, "clothes": 21, "refrigerator": 24, "tv": 25,
    "towel": 27, "shower curtain": 28, "box": 29, "whiteboard": 30, "nightstand": 32, "toilet": 33,
    "sink": 34, "lamp": 35, "bathtub": 36, "bag": 37, "stove": 38, "dishwasher": 38,
    "trash can": 39, "radiator": 39, "ottoman": 39, "washing machine": 39, "stool": 40,
    "monitor": 40, "microwave": 40, "printer": 40, "plant": 40, "object": 40,
}  # fmt: skip


class ItemType(NamedTuple):
    label: str
    finishes: str  # space-separated; one is sampled per item
    width: Span  # for procedural items; a catalogue model has a fixed size
    depth: Span
    height: Span
    builders: tuple[Builder, ...]
    models: str = ""  # space-separated catalogue names


ITEM_TYPES = {
    "chair": ItemType("chair", "wood fabric fabric dark", (0.42, 0.6), (0.48, 0.62), (0.74, 1.0),
        (seats.build_chair, seats.build_chair, wrap_cuboid_builder("chair")),
        """cc0:oakChair cc0:plasticChair cc0:sillaBlanca cc0:chair cc0:antiqueChair cc0:chair2
        cc0:chairWithCushion cc0:osakaChair cc0:thonet by:cafe_set_mota_chair by:ella_chair_f
        by:cafe_set_tonon_chair by:chairWithCushion by:foldingChair by:plaidChair by:kitchenChair
        by:chair3 by:chair4 kl:dining-chair kl:cafe-chair sc:chair3 sc:chair4 sc:chair
        sc:tubular_chair sc:plastic_chair sc:white_kitchen_chair sc:silla_teca by:classSeat"""),
    "office chair": ItemType("chair", "dark dark fabric", (0.55, 0.7), (0.56, 0.7), (0.82, 1.15),
        (seats.build_office_chair,),
        "cc0:armchair kl:office-chair sc:office_chair sc:kids_desk_chair"),
    "armchair": ItemType("chair", "fabric", (0.65, 0.98), (0.68, 0.92), (0.7, 1.0),
        (seats.build_sofa,) * 2,
        """by:armChair2 cc0:armchair2 cc0:modernArmchair cc0:winchesterArmchair cc0:designChair
        by:leaf_chair by:armchair1 by:fotel kl:mid-century-chair sc:armchair3 sc:armchair
        sc:armchair1 sc:armchair2 sc:modern_armchair sc:rattanArmchair"""),
    "sofa": ItemType("sofa", "fabric", (1.25, 2.4), (0.72, 1.02), (0.7, 0.98),
        (seats.build_sofa,) * 3,
        """cc0:couch cc0:sofa2 cc0:winchesterSofa by:sofa2 by:sofa3 by:couch3 kl:futon-couch
        kl:mid-century-sofa sc:clear_sofa sc:simple_sofa sc:beige_sofa_2seats sc:beige_sofa
        sc:burlap_sofa sc:leather_sofa sc:sofa_white_beige sc:convertible-sofa-BZ-closed
        sc:rattanSofa"""),
    "loveseat": ItemType("sofa", "fabric", (1.15, 1.65), (0.7, 0.9), (0.7, 0.9),
        (seats.build_sofa,)),
    "corner sofa": ItemType("sofa", "fabric", (2.1, 3.1), (1.5, 2.5), (0.75, 0.95),
        (seats.build_corner_sofa,), "cc0:L_shaped_sofa cc0:sofa cc0:couch2 by:cornerSofa"),
    "stool": ItemType("stool", "wood dark", (0.3, 0.42), (0.3, 0.42), (0.45, 0.8),
        (seats.build_stool,),
        "cc0:silla2 cc0:stool2 by:green_stool cc0:pianoBench sc:kitchen_stool"),
    "ottoman": ItemType("ottoman", "fabric", (0.4, 0.9), (0.4, 0.65), (0.36, 0.46),
        (seats.build_ottoman,)),
    "bed": ItemType("bed", "fabric white", (0.95, 1.95), (1.95, 2.2), (0.8, 1.25),
        (seats.build_bed,) * 3,
        """cc0:bed1 cc0:bed2 cc0:bedWithTexture cc0:bed3 by:juniorBed by:lettoCloud sc:bed1
        sc:iron_bed sc:children_bed sc:captains-bed by:bunkBed"""),
    "table": ItemType("table", "wood wood white neutral", (0.8, 2.0), (0.7, 1.05), (0.7, 0.78),
        (seats.build_table,) * 4,
        """cc0:oakTable cc0:tableWithTablecloth cc0:table by:table kl:folding-table sc:black_table
        sc:table4 sc:wooden_table_office sc:white_kitchen_table sc:round-table kl:cafe-table
        sc:wooden_office_pear_table_rect sc:table-with-leaning-feet by:cafe_set_mota_table"""),
    "coffee table": ItemType("table", "wood dark", (0.7, 1.3), (0.45, 0.9), (0.36, 0.52),
        (seats.build_table, seats.build_table, seats.build_table, household.build_drawers),
        """by:coffeeTable sc:saloon_table sc:coffee_table sc:living_room_table sc:coffee-table2
        sc:table_wood_and_iron sc:rattanTable"""),
    "end table": ItemType("table", "wood dark", (0.4, 0.72), (0.4, 0.7), (0.4, 0.7),
        (seats.build_table,) * 2, "by:cafe_set_tonon_table sc:children_table"),
    "desk": ItemType("desk", "wood wood white neutral", (1.0, 1.9), (0.55, 0.82), (0.7, 0.78),
        (seats.build_desk, seats.build_desk, wrap_cuboid_builder("desk")),
        """cc0:desk cc0:lbDesk by:biurko3 by:simpleDesk by:officeTable sc:kids_desk_table
        sc:kids_wooden_desk sc:desk_table sc:table-on-trestles"""),
    "wardrobe": ItemType("cabinet", "wood white neutral", (0.7, 1.8), (0.42, 0.66), (1.6, 2.35),
        (household.build_cupboard, household.build_base_cupboard),
        "cc0:wardrobeWithSlidingDoors by:wardrobe by:wardrobe2 sc:wardrobe1 cc0:highCabinet"),
    "cabinet": ItemType("cabinet", "wood white neutral", (0.5, 1.7), (0.36, 0.58), (0.55, 1.3),
        (household.build_cupboard, household.build_base_cupboard),
        "cc0:cupboard cc0:bookcase by:tvStand by:kitchenIsland"),
    "file cabinet": ItemType("cabinet", "neutral", (0.38, 0.9), (0.45, 0.65), (0.6, 1.4),
        (household.build_drawers,), "kl:filing-cabinet"),
    "base cabinet": ItemType("cabinet", "wood wood white", (0.6, 1.6), (0.5, 0.6), (0.78, 0.88),
        (household.build_open_top_cupboard,)),
    "wall cabinet": ItemType("cabinet", "wood wood white", (0.5, 1.8), (0.3, 0.38), (0.5, 1.0),
        (household.build_cupboard,)),
    "dresser": ItemType("dresser", "wood white", (0.7, 1.6), (0.42, 0.56), (0.75, 1.25),
        (household.build_drawers,), "by:chest by:dresserWithDrawers"),
    "nightstand": ItemType("nightstand", "wood white", (0.4, 0.6), (0.36, 0.5), (0.48, 0.7),
        (household.build_drawers,), "cc0:bedsideTable2 by:bedsideTable"),
    "bookshelf": ItemType("bookshelf", "wood wood white neutral", (0.6, 2.2), (0.26, 0.42),
        (0.9, 2.2), (household.build_bookshelf, household.build_bookshelf),
        "kl:full-bookcase by:bookcase"),
    "shelf": ItemType("shelf", "wood neutral", (0.5, 1.3), (0.28, 0.5), (0.7, 1.9),
        (household.build_rack,),
        "cc0:shelves cc0:verticalShelves kl:utility-shelving sc:kids_shelves"),
    "wall shelf": ItemType("shelf", "wood white", (0.5, 1.6), (0.18, 0.3), (0.03, 0.05),
        (household.build_box,)),
    "refrigerator": ItemType("refrigerator", "white white neutral", (0.58, 0.95), (0.62, 0.85),
        (1.45, 1.85), (household.build_refrigerator,) * 2,
        "cc0:refrigerator cc0:largeFridge kl:fridge"),
    "small refrigerator": ItemType("refrigerator", "white dark neutral", (0.45, 0.56), (0.45, 0.58),
        (0.78, 0.9), (household.build_refrigerator,)),
    "stove": ItemType("stove", "white neutral", (0.58, 0.78), (0.62, 0.68), (0.88, 0.92),
        (household.build_stove,)),
    "dishwasher": ItemType("dishwasher", "white neutral", (0.6, 0.6), (0.58, 0.6), (0.85, 0.85),
        (household.build_appliance,)),
    "washing machine": ItemType("washing machine", "white", (0.6, 0.7), (0.6, 0.7), (0.85, 1.0),
        (household.build_appliance,),
        "by:washing_machine sc:clothes_washing_machine sc:dryer_machine"),
    "microwave": ItemType("microwave", "white neutral", (0.45, 0.62), (0.33, 0.42), (0.26, 0.36),
        (household.build_appliance,), "by:microwave sc:small-oven"),
    "printer": ItemType("printer", "neutral", (0.38, 0.55), (0.35, 0.5), (0.2, 0.45),
        (household.build_appliance,), "sc:inkjet_and_scanner_printer"),
    "counter": ItemType("counter", "neutral wood white", (1, 2), (0.6, 0.65), (0.04, 0.05),
        (household.build_box,)),
    "sink": ItemType("sink", "white neutral", (0.38, 0.8), (0.36, 0.5), (0.12, 0.2),
        (household.build_sink,)),
    "washbasin": ItemType("sink", "white", (0.45, 0.68), (0.38, 0.52), (0.78, 0.9),
        (household.build_washbasin,), "cc0:washbasin by:washbasin_jay_hardy"),
    "toilet": ItemType("toilet", "white", (0.38, 0.52), (0.64, 0.78), (0.7, 0.85),
        (household.build_toilet,), "cc0:toiletsUnit by:toilets_unit_jay_hardy by:modernToilet"),
    "bathtub": ItemType("bathtub", "white", (1.4, 1.75), (0.7, 0.85), (0.36, 0.58),
        (household.build_bathtub,), "by:bath_jay_hardy"),
    "trash can": ItemType("trash can", "neutral dark any", (0.24, 0.5), (0.22, 0.42), (0.28, 0.8),
        (household.build_bin,) * 2,
        "cc0:dustbin kl:bullet-trash-can kl:recycling-bin sc:clothes-basket"),
    "monitor": ItemType("monitor", "dark dark neutral", (0.4, 0.65), (0.16, 0.22), (0.36, 0.52),
        (household.build_screen,), "sc:apple_pc"),
    "tv": ItemType("tv", "dark", (0.7, 1.4), (0.18, 0.28), (0.5, 0.85), (household.build_screen,),
        "cc0:led_tv"),
    "wall tv": ItemType("tv", "dark", (0.8, 1.6), (0.06, 0.14), (0.5, 0.9),
        (household.build_panel,)),
    "lamp": ItemType("lamp", "white any", (0.2, 0.38), (0.2, 0.38), (0.38, 0.7),
        (household.build_lamp,),
        """cc0:desklamp by:lamp sc:desk_lamp1 sc:desk_lamp2 sc:little_lamp1 sc:little_lamp2
        sc:little_lamp3 sc:table_lamp sc:livingroom_lamp1"""),
    "floor lamp": ItemType("lamp", "white any", (0.3, 0.45), (0.3, 0.45), (1.4, 1.8),
        (household.build_lamp,), "sc:living_lamp"),
    "plant": ItemType("plant", "leaves", (0.3, 0.6), (0.3, 0.6), (0.4, 1.0),
        (household.build_blob,),
        """cc0:decorativePlant cc0:plant by:mediumIndoorPlant by:spatifilum by:yuccaPlant sc:ficus
        by:decorativePlant sc:maceta cc0:orchids sc:bonsai-tree by:white_lily"""),
    "radiator": ItemType("radiator", "white neutral", (0.7, 2.2), (0.1, 0.25), (0.3, 0.75),
        (household.build_box,), "cc0:radiator1 cc0:radiator cc0:radiator3 by:modernRadiator"),
    "picture": ItemType("picture", "any", (0.25, 1.2), (0.01, 0.06), (0.28, 0.95),
        (household.build_panel,)),
    "mirror": ItemType("mirror", "neutral", (0.4, 1.3), (0.02, 0.05), (0.6, 1.1),
        (household.build_panel,)),
    "whiteboard": ItemType("whiteboard", "white white dark", (1.0, 3.4), (0.02, 0.06), (0.9, 1.25),
        (household.build_panel,)),
    "curtain": ItemType("curtain", "fabric white", (0.4, 3), (0.08, 0.26), (1.2, 2.3),
        (household.build_cloth,)),
    "shower curtain": ItemType("shower curtain", "white fabric", (0.3, 1.6), (0.08, 0.22),
        (1.6, 1.85), (household.build_cloth,)),
    "towel": ItemType("towel", "white fabric", (0.25, 0.6), (0.06, 0.14), (0.35, 0.85),
        (household.build_cloth,)),
    "coat": ItemType("clothes", "fabric", (0.35, 0.7), (0.14, 0.32), (0.6, 1.1),
        (household.build_blob,), "by:suit"),
    "clothes": ItemType("clothes", "fabric", (0.3, 0.7), (0.25, 0.5), (0.08, 0.3),
        (household.build_blob,)),
    "pillow": ItemType("pillow", "white fabric", (0.45, 0.72), (0.32, 0.48), (0.12, 0.26),
        (household.build_blob,)),
    "cushion": ItemType("pillow", "fabric", (0.36, 0.52), (0.16, 0.28), (0.3, 0.44),
        (household.build_blob,)),
    "bag": ItemType("bag", "dark fabric", (0.28, 0.5), (0.2, 0.36), (0.28, 0.6),
        (household.build_blob,), "by:backpack cc0:briefcase cc0:handbag"),
    "box": ItemType("box", "wood any white", (0.22, 0.6), (0.2, 0.45), (0.14, 0.48),
        (household.build_box, household.build_bin),
        "sc:cardboard-box sc:open-cardboard-box cc0:crate"),
    "small object": ItemType("object", "any neutral", (0.1, 0.42), (0.1, 0.3), (0.04, 0.38),
        (household.build_box, household.build_box, household.build_blob,
         household.build_box_cluster),
        """by:laptop kl:apple-ibook-2001 sc:phone sc:bandeja cc0:teddyBear sc:folded_clothes sc:dvd
        cc0:littlePlant cc0:kitchenaid cc0:coffeeBrewer by:kitchenblender by:largePan by:breadBox
        kl:coffee-maker sc:bowl sc:apples sc:toaster sc:paperTowelHolder sc:cooker sc:vase1 sc:vase3
        sc:jar cc0:tableFan cc0:speaker2 by:radio sc:mini_stereo by:tulips sc:teapot"""),
    "wall object": ItemType("object", "white neutral any", (0.12, 0.45), (0.08, 0.2), (0.12, 0.45),
        (household.build_box,),
        """cc0:toiletPaperDispenser cc0:fireExtinguisher sc:intercom_with_screen cc0:wallLight
        sc:internal-unity-air-conditioning sc:gaz_water_heater sc:dart_game"""),
    "fixture": ItemType("object", "white neutral", (0.2, 1.8), (0.1, 0.4), (0.15, 1.1),
        (household.build_box_cluster, household.build_box)),
    "large object": ItemType("object", "any neutral dark", (0.25, 1.1), (0.2, 0.7), (0.2, 1.3),
        (household.build_box, household.build_blob, household.build_box_cluster,
         household.build_box_cluster),
        """sc:water_cooler by:piano cc0:electricGuitar sc:bicycle sc:clothes-rack sc:clothes-horse
        sc:step-ladder-wood sc:indoor-bike by:suitcase sc:sneakers sc:woman_shoes sc:broom sc:vase5
        cc0:speaker3 sc:shopping-basket kl:hanging-clothes1 sc:stroller cc0:basketball kl:bench
        kl:trunk-large sc:fireplace1 cc0:whiteBoard sc:puff re:male01 re:female02 by:wheelchair"""),
}  # fmt: skip
