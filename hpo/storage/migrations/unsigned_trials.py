"""Recognize the trials that workers wrote before trials had signatures."""

# An SQL condition on the complete trial `t`. Workers gave every trial a value and the attribute
# "fallback_share", which a trial added through Optuna lacks.
IS_SCORED_WITHOUT_SIGNATURE = """
    (SELECT value_json FROM trial_user_attributes
        WHERE trial_id = t.trial_id AND key = 'fallback_share') IS NOT NULL
    AND (SELECT min(v.value) FROM trial_values v WHERE v.trial_id = t.trial_id) IS NOT NULL"""
