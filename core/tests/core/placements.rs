use unisono_core::{Placement, TeamRank};

#[test]
fn nodes_are_numbered_by_their_lowest_members() {
    let placement = Placement::of(["c", "a", "b", "c", "a", "c"]);
    let members = |node| Vec::from_iter(placement.members(node).map(|rank| rank.0));
    assert_eq!(Vec::from_iter((0..placement.nodes()).map(members)), [vec![0, 3, 5], vec![1, 4], vec![2]]);
    assert_eq!(placement.node_of(TeamRank(4)), 1);
    assert_eq!((placement.largest(), placement.smallest(), placement.is_consecutive()), (3, 1, false));
    assert!(Placement::of([9, 4, 4, 4, 7, 7]).is_consecutive());
}

#[test]
fn nodes_that_fill_up_in_turn_need_no_table() {
    assert_eq!(Placement::of([7; 5]), Placement::together(5));
    assert_eq!(Placement::of((0..5).rev()), Placement::filled(5, 1));
    assert_eq!(Placement::of([3, 3, 1, 1, 2]), Placement::filled(5, 2));
    assert_eq!(Vec::from_iter(Placement::filled(5, 2).members(2)), [TeamRank(4)]);
}
