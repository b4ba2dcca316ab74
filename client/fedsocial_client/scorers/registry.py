"""Each task's scorers. Going alone is the same list without those that are `federated`."""

from fedsocial_client.scorers.base import Scorer
from fedsocial_client.scorers.biases import FederatedBiases, OwnBiases
from fedsocial_client.scorers.friends_items import FriendsItems
from fedsocial_client.scorers.friends_labels import (
    FederatedCircleLabels,
    FederatedFriendsLabels,
    OwnCircleLabels,
    OwnFriendsLabels,
)
from fedsocial_client.scorers.item_features import FeatureTastes, FederatedFeatureBiases, OwnFeatureBiases
from fedsocial_client.scorers.label_networks import (
    FederatedFeatureNetwork,
    FederatedLabelNetwork,
    OwnFeatureNetwork,
    OwnLabelNetwork,
)
from fedsocial_client.scorers.local_factors import ChoiceFactors, FederatedSolvedVectors, LocalFactors, OwnSolvedVectors
from fedsocial_client.scorers.popularity import FederatedPopularity, OwnPopularity
from fedsocial_client.scorers.ranking_network import FederatedRankingNetwork, OwnRankingNetwork
from fedsocial_client.scorers.rating_network import FederatedRatingNetwork, OwnRatingNetwork
from fedsocial_client.scorers.trends import Trends

SCORERS: dict[str, list[type[Scorer]]] = {
    "ranking": [
        *(OwnPopularity, FederatedPopularity),
        *(OwnRankingNetwork, FederatedRankingNetwork),
        FriendsItems,
        Trends,
        FeatureTastes,
    ],
    "rating": [
        *(OwnBiases, FederatedBiases),
        *(OwnRatingNetwork, FederatedRatingNetwork),
        *(OwnSolvedVectors, FederatedSolvedVectors),
        *(OwnFeatureBiases, FederatedFeatureBiases),
        LocalFactors,
        ChoiceFactors,
        FeatureTastes,
    ],
    "classification": [
        *(OwnLabelNetwork, FederatedLabelNetwork),
        *(OwnFeatureNetwork, FederatedFeatureNetwork),
        *(OwnFriendsLabels, FederatedFriendsLabels),
        *(OwnCircleLabels, FederatedCircleLabels),
    ],
}
